"""Score the rows of a data set with a model of one input, on a Dask cluster.

python examples/score_with_dask.py model.onnx rows.npy scores.npy [scheduler address]
"""

import sys

import numpy as np
from dask.distributed import Client

import onnxjit as ort

ROWS_IN_A_TASK = 10_000


def score_part(session: ort.InferenceSession, rows: np.ndarray) -> np.ndarray:
    [only] = session.get_inputs()
    return session.run(None, {only.name: rows})[0]


def score(client: Client, model: str, rows: np.ndarray) -> np.ndarray:
    # Dask keeps the cores busy, so each run gets one thread.
    session = ort.InferenceSession(model, ort.SessionOptions(intra_op_num_threads=1))
    # Its pickle holds the model. Each worker unpickles it once, and its threads share it.
    [shared] = client.scatter([session], broadcast=True, hash=False)
    starts = range(ROWS_IN_A_TASK, len(rows), ROWS_IN_A_TASK)
    parts = client.scatter(np.split(rows, starts), hash=False)
    return np.concatenate(client.gather([client.submit(score_part, shared, p) for p in parts]))


def main(model: str, rows: str, scores: str, scheduler: str | None = None) -> None:
    if scheduler:
        client = Client(scheduler)
    else:
        client = Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with client:
        np.save(scores, score(client, model, np.load(rows)))


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    main(*sys.argv[1:])
