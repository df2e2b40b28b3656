"""LangGraph: a model node and a tool node."""

from langchain_core.messages import AIMessageChunk, BaseMessage, SystemMessage, convert_to_messages
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.loops.base import (
    INSTRUCTIONS,
    MAX_STEPS,
    Images,
    Loop,
    Messages,
    OnText,
    Setup,
    data_url,
)


class Contender(Loop):
    lacks = ("messages", "jsonl", "postgresql")

    async def open(self, setup: Setup) -> None:
        tools, self.conversation = setup.tools, setup.conversation
        wire = {"use_responses_api": True} if setup.wire == "responses" else {"stream_usage": True}
        model = ChatOpenAI(model=setup.model, **wire, **setup.endpoint).bind_tools(tools)
        system = SystemMessage(INSTRUCTIONS)

        async def ask(state: MessagesState) -> MessagesState:
            return {"messages": [await model.ainvoke([system, *state["messages"]])]}

        saver = None
        if setup.store:
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            saver = await self.enter_async_context(AsyncSqliteSaver.from_conn_string(setup.path))
        graph = StateGraph(MessagesState)
        graph.add_node("model", ask).add_node("tools", ToolNode(tools))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", tools_condition)
        self.graph = graph.compile(checkpointer=saver)

    async def history(self, messages: Messages) -> list[BaseMessage]:
        return convert_to_messages(messages)

    async def run(
        self,
        prompt: str,
        on_text: OnText,
        history: list[BaseMessage] | None = None,
        images: Images = (),
    ) -> object:
        text, content = None, prompt
        if images:
            shown = ({"type": "image_url", "image_url": {"url": data_url(i)}} for i in images)
            content = [{"type": "text", "text": prompt}, *shown]
        async for mode, data in self.graph.astream(
            {"messages": [*(history or ()), ("user", content)]},
            {"configurable": {"thread_id": self.conversation}, "recursion_limit": 2 * MAX_STEPS},
            stream_mode=["messages", "updates"],
        ):
            if mode == "updates":
                text = data["model"]["messages"][-1].text if "model" in data else text
            elif isinstance(data[0], AIMessageChunk):
                delta = data[0].content  # Blocks, on the responses wire.
                if delta := delta if isinstance(delta, str) else data[0].text:
                    on_text(delta)
        return text
