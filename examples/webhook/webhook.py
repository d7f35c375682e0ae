"""A guardrail webhook, with nothing but Python's standard library.

Run `python3 webhook.py [PORT] [ADDRESS]`. docs/guardrails.md describes the protocol.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TICKET = re.compile(r"\bINC-\d+\b")


def hide_tickets(value: Any) -> Any:
    if isinstance(value, str):
        return TICKET.sub("[ticket]", value)
    if isinstance(value, list):
        return [hide_tickets(item) for item in value]
    if isinstance(value, dict):
        return {name: hide_tickets(member) for name, member in value.items()}
    return value


def decide(phase: str, user_path: str, body: dict[str, Any]) -> dict[str, Any]:
    """Trial users may not call tools, and only the support team may see ticket numbers."""
    team = user_path.split("/")[1]
    if phase == "prompt":
        if team == "trial" and body.get("tools"):
            return {"action": "block", "message": "Trial accounts can't use tools."}
        return {"action": "allow"}

    hidden = hide_tickets(body)
    if hidden == body:
        return {"action": "allow"}
    if team == "support":
        return {"action": "allow", "noStore": True}
    return {"action": "allow", "body": hidden}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        verdict = json.dumps(decide(call["phase"], call["userPath"], call["body"])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(verdict)))
        self.end_headers()
        self.wfile.write(verdict)

    def do_GET(self) -> None:
        """For a readiness probe."""
        self.send_response(204)
        self.end_headers()


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8090
    address = sys.argv[2] if len(sys.argv) > 2 else "127.0.0.1"
    ThreadingHTTPServer((address, port), Handler).serve_forever()
