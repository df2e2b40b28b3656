"""LangGraph: a model node and a tool node."""

from langchain_core.messages import AIMessageChunk, BaseMessage, SystemMessage, convert_to_messages
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.job import endpoint
from benchmarks.loops.base import CONVERSATION, INSTRUCTIONS, MODEL, Loop, Messages, OnText
from benchmarks.loops.tools import Tool


class Contender(Loop):
    async def open(self, tools: list[Tool], database: str | None) -> None:
        model = ChatOpenAI(model=MODEL, stream_usage=True, **endpoint()).bind_tools(tools)
        system = SystemMessage(INSTRUCTIONS)

        async def ask(state: MessagesState) -> MessagesState:
            return {"messages": [await model.ainvoke([system, *state["messages"]])]}

        saver = None
        if database:
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            saver = await self.enter_async_context(AsyncSqliteSaver.from_conn_string(database))
        graph = StateGraph(MessagesState)
        graph.add_node("model", ask).add_node("tools", ToolNode(tools))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", tools_condition)
        self.graph = graph.compile(checkpointer=saver)

    async def history(self, messages: Messages) -> list[BaseMessage]:
        return convert_to_messages(messages)

    async def run(
        self, prompt: str, on_text: OnText, history: list[BaseMessage] | None = None
    ) -> object:
        text = None
        async for mode, data in self.graph.astream(
            {"messages": [*(history or ()), ("user", prompt)]},
            {"configurable": {"thread_id": CONVERSATION}},
            stream_mode=["messages", "updates"],
        ):
            if mode == "updates":
                text = data["model"]["messages"][-1].content if "model" in data else text
            elif isinstance(data[0], AIMessageChunk) and data[0].content:
                on_text(data[0].content)
        return text
