"""Time the product. The first three need neither Hydra nor MLflow.

windows     a run, beside the baselines:
              floor     transformers' stock forward pass, with no head
              article   the LM's forward pass, then numpy.linalg.svd for each layer
              svdvals   the same pass, then torch.linalg.svdvals on the device
              peer      representation-geometry, if it is installed and windows are pooled
extras      a run with loss and shares, beside one without, and the head alone
blocks      skipping each block alone, beside a naive scan
sweep       the README's sweep, from nothing and repeated
grid        a grid of 32 small runs on wikitext.txt, the same
features    runs, tasks, exports and reruns, small and large, from Python and the command
first_job   a sweep of 200 jobs, until its first job starts
report      a job's files and figures, and reports on many runs
server      a report on 1,000 runs from an MLflow server
compare     effdim.compare on two runs of XL shape
draw        64 random windows from a 1 GB file
sentences   2,000 short records, beside one SentenceTransformer.encode of the same texts
scifact     all of a retrieval's grid, beside the same
banking77   all of a classification's grid, beside the same
draws       whether narrowest holds its margin, on 30 small draws of BANKING77
layers      the memory of 3 layers of 32, at width 4,096
arrays      the memory of from_states, on 512 MB with a control
documents   the memory of a retrieval over many documents, at width 768 and 13 layers
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE), str(HERE.parent / "src")]  # runs without an install

from benchmarks import commands, features, memory, passes, tasks  # noqa: E402

WORK = {
    each.__name__: each
    for each in (
        passes.windows,
        passes.extras,
        passes.blocks,
        commands.sweep,
        commands.grid,
        features.features,
        commands.first_job,
        commands.report,
        commands.server,
        commands.compare,
        commands.draw,
        tasks.sentences,
        tasks.scifact,
        tasks.banking77,
        tasks.draws,
        memory.layers,
        memory.arrays,
        memory.documents,
    )
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", nargs="?", choices=WORK, default="windows")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub id or a folder")
    parser.add_argument("--shape", choices=passes.SHAPES, help="random weights, with no download")
    parser.add_argument("--folder", type=Path, help="work here, and keep the random weights")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--views", nargs="+", default=["raw", "no_sinks"])
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--count", type=int, default=4, help="samples in a run")
    parser.add_argument("--pool", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--texts",
        type=Path,
        default=Path(),
        help="holds wikitext.txt, scifact/, banking77_*.csv and the texts of features",
    )
    parser.add_argument("--documents", type=int, default=200_000)
    parser.add_argument(
        "--cpu-time", action="store_true", help="beside baselines, on a busy machine"
    )
    parser.add_argument("--tf32", action="store_true", help="for effdim only, to show its effect")
    parser.add_argument(
        "--baselines",
        nargs="*",
        choices=("floor", "article", "svdvals"),
        help="none, to measure memory",
    )
    options = parser.parse_args()
    is_the_articles = options.pool == 1 and "raw" in options.views
    if options.baselines is None:
        options.baselines = ["article", "svdvals", "floor"] if is_the_articles else ["floor"]
    if {"article", "svdvals"} & set(options.baselines) and not is_the_articles:
        parser.error("the article's method has neither pooling nor a view other than raw")
    return options


if __name__ == "__main__":
    arguments = parse()
    with TemporaryDirectory() as scratch:
        agrees = WORK[arguments.work](arguments, arguments.folder or Path(scratch))
    sys.exit(0 if agrees else "The results differ.")
