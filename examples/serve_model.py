"""Serve a saved model over HTTP on localhost.

Usage: python examples/serve_model.py MODEL.npz [--port 8000]
Query: curl --data-binary @photo.jpg http://127.0.0.1:8000/

The model is loaded once and shared by all request threads. There is no authentication.
"""

import argparse
import json
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import scenerec_rs as sr

MAX_BODY_BYTES = 32 * 2**20


class PredictionServer(ThreadingHTTPServer):
    def __init__(self, model_path: str, port: int) -> None:
        # Requests run concurrently, so each uses one thread.
        self.model = sr.load(model_path).set_params(n_jobs=1)
        super().__init__(("127.0.0.1", port), PredictionHandler)


class PredictionHandler(BaseHTTPRequestHandler):
    server: PredictionServer
    timeout = 30  # seconds, per socket operation

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            message = f"Content-Length must be an integer of at most {MAX_BODY_BYTES}"
            self.send_json(HTTPStatus.BAD_REQUEST, error=message)
            return
        images = [self.rfile.read(int(length))]  # an image file's bytes are a valid input
        model = self.server.model
        try:
            probabilities = model.predict_proba(images)[0]
            familiarity = model.familiarity(images)[0]
        except sr.ImageError as error:
            self.send_json(HTTPStatus.BAD_REQUEST, error=error.reason)
            return
        self.send_json(
            HTTPStatus.OK,
            label=str(model.classes_[probabilities.argmax()]),
            probability=float(probabilities.max()),
            familiarity=float(familiarity),
        )

    def send_json(self, status: HTTPStatus, **fields: object) -> None:
        body = json.dumps(fields).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a file written by `scenerec train`")
    parser.add_argument("--port", type=int, default=8000, help="0 selects a free port")
    arguments = parser.parse_args()
    with PredictionServer(arguments.model, arguments.port) as server, suppress(KeyboardInterrupt):
        print(f"Listening on http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
