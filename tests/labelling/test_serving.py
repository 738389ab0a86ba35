import json
import runpy
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from threading import Thread

import obj2seq


def test_the_example_serves_predictions_and_refuses_bad_requests(untrained, few_scenes):
    model, image = obj2seq.load(untrained), min(few_scenes.rglob("*.jpg")).read_bytes()
    example = runpy.run_path(Path(__file__).parents[2] / "examples/serve.py")

    def post(path, body, headers=()):
        with closing(HTTPConnection("127.0.0.1", server.server_port, timeout=60)) as connection:
            connection.request("POST", path, body, dict(headers))
            response = connection.getresponse()
            return response.status, json.load(response)

    with example["make_server"](model, "127.0.0.1", 0) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert post("/predict?threshold=0", image) == (200, model.predict(image, threshold=0).record())
            for path, body in (
                ("/predict", b"photo.jpg"),
                ("/predict?threshold=x", image),
                ("/predict?classes=x", image),
            ):
                status, answer = post(path, body)
                assert (status, list(answer)) == (400, ["error"])
            assert post("/predict", None, {"Content-Length": str(2**30)})[0] == 413
            assert post("/other", None)[0] == 404
        finally:
            server.shutdown()
