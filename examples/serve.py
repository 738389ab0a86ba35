"""Serves a model over HTTP. POST an image file to /predict, and get a line of `predict --json`.

python examples/serve.py runs/mine --port 8000
curl --data-binary @photo.jpg 'http://127.0.0.1:8000/predict?threshold=0.5'
"""

import argparse
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import obj2seq

MOST_BYTES = 32 * 2**20


def make_server(model: obj2seq.Model, host: str, port: int) -> ThreadingHTTPServer:
    one_at_a_time = Lock()  # A prediction uses every core, so two at once would only need more memory.

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def answer(self, status: HTTPStatus, content: Any) -> None:
            body = json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self) -> None:
            self.answer(HTTPStatus.OK, {"classes": model.classes, "tasks": model.tasks})

        def do_POST(self) -> None:
            address, length = urlsplit(self.path), self.headers.get("Content-Length", "")
            if address.path != "/predict":
                self.answer(HTTPStatus.NOT_FOUND, {"error": "Send images to /predict."})
            elif not length.isdecimal():
                self.answer(HTTPStatus.LENGTH_REQUIRED, {"error": "Give a Content-Length."})
            elif int(length) > MOST_BYTES:
                self.answer(
                    HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"error": f"Send at most {MOST_BYTES} bytes."}
                )
            else:
                self.predict(self.rfile.read(int(length)), dict(parse_qsl(address.query)))

        def predict(self, image: bytes, query: dict[str, str]) -> None:
            try:
                threshold = float(query["threshold"]) if "threshold" in query else None
                # Always bytes: `predict` would take a client's text for a path on this machine.
                with one_at_a_time:
                    result = model.predict(image, classes=query.get("classes"), threshold=threshold)
            except (obj2seq.UserError, ValueError) as error:
                self.answer(HTTPStatus.BAD_REQUEST, {"error": str(error)})
            else:
                self.answer(HTTPStatus.OK, result.record())

    return ThreadingHTTPServer((host, port), Handler)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    with make_server(obj2seq.load(options.model), options.host, options.port) as server:
        print(f"Serving on http://{options.host}:{server.server_port}", flush=True)
        server.serve_forever()
