"""An MCP server that overdoes one thing: `mcp_server.py stdio|json|events WHAT SIZE`.

It spells its replies itself, since the SDK would refuse to send some of them.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

TRANSPORT, WHAT, SIZE = sys.argv[1], sys.argv[2], int(sys.argv[3])
OPENED = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "excess", "version": "1"},
}


def amount(what):
    return SIZE if what == WHAT else 1


def listed(cursor):
    names = range(0 if cursor else amount("tools"))
    page = {"tools": [{"name": f"t{n}", "inputSchema": {"type": "object"}} for n in names]}
    return page | ({"nextCursor": str(cursor + 1)} if cursor + 1 < amount("pages") else {})


def called(id):
    """In pieces, so that a huge reply costs the server nothing."""
    depth = max(amount("nesting") - 2, 1)
    start = f'{{"jsonrpc":"2.0","id":{json.dumps(id)},"result":{{"content":['
    start += '{"type":"text","text":"x"},' * (amount("blocks") - 1) + '{"type":"text","text":"x'
    end = '"}],"structuredContent":' + '{"a":' * depth + "1" + "}" * (depth + 2)
    yield start
    room = amount("size") - len(start + end) - 9 * (TRANSPORT == "events")
    for left in range(room, 0, -65536):
        yield "x" * min(left, 65536)
    yield end


def reply(asked):
    match asked["method"]:
        case "tools/call":
            return called(asked["id"])
        case "initialize":
            answer = {"result": OPENED}
        case "tools/list":
            answer = {"result": listed(int(asked.get("params", {}).get("cursor", 0)))}
        case _:
            answer = {"error": {"code": -32601, "message": "Unknown."}}
    return [json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer})]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        as_event = TRANSPORT == "events"
        self.send_response(200 if "id" in asked else 202)
        self.send_header("Content-Type", "text/event-stream" if as_event else "application/json")
        self.end_headers()
        if "id" in asked:
            self.wfile.write(b"data: " * as_event)
            self.wfile.writelines(piece.encode() for piece in reply(asked))
            self.wfile.write(b"\n\n" * as_event)


if TRANSPORT == "stdio":
    sys.stdout.write("A line of a log.\n" * amount("noise"))
    for asked in map(json.loads, sys.stdin):
        if "id" in asked:
            sys.stdout.writelines(reply(asked))
            print(flush=True)
else:
    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
