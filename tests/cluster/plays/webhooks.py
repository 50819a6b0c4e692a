"""Runs on a control plane, as its API server's webhooks. It lets the token `letmein` list namespaces, and no more."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Webhooks(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        spec = review.get("spec", {})
        if review["kind"] == "TokenReview":
            review["status"] = {"authenticated": spec["token"] == "letmein", "user": {"username": "hooked"}}
        elif review["kind"] == "SubjectAccessReview":
            asked = (spec["user"], spec.get("resourceAttributes", {}).get("resource"))
            review["status"] = {"allowed": asked == ("hooked", "namespaces")}
        elif any(event["user"].get("username") == "hooked" for event in review["items"]):
            Path("/run/audited").touch()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


ThreadingHTTPServer(("127.0.0.1", 9999), Webhooks).serve_forever()
