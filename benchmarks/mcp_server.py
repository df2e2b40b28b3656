"""The five tools as an MCP server on stdio."""

from mcp.server.mcpserver import MCPServer

from benchmarks.loops.tools import PLAIN

if __name__ == "__main__":
    server = MCPServer("support", log_level="CRITICAL")
    for tool in PLAIN:
        server.add_tool(tool, structured_output=False)
    server.run()
