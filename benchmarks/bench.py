"""A config beside the fastest engine for each of its models, on the same weights and audio."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from benchmarks.comparison import BRIEF, FULL, Comparison
from benchmarks.peers import Peer
from benchmarks.results import HEAD, plot, table
from benchmarks.server import default_server
from omni_ray.cli.bench import material

# The long prompt is first, before other work has left memory for it to reuse.
PARTS = ["long_prompt", "chat", "transcription", "long_file", "speech", "conversation"]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a manifest.jsonl")
    parser.add_argument("--config", default="omni", help="as for `omni-ray serve`")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--brief", action="store_true", help="fewer requests, for large models")
    for flag, model in (("--llama-server", "GGUF"), ("--whisper-server", "GGML")):
        about = f"the program, and the config's model as a {model} file in q8_0"
        parser.add_argument(flag, nargs=2, type=Path, metavar=("PROGRAM", model), help=about)
    parser.add_argument("--output", type=Path, default=Path("bench-results"))
    options = parser.parse_args()
    for path in (*(options.llama_server or ()), *(options.whisper_server or ())):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    return options


def main() -> None:
    options, results = arguments(), []
    clips = material.read_folder(options.folder)
    llama, whisper = (it and Peer(*it) for it in (options.llama_server, options.whisper_server))
    options.output.mkdir(parents=True, exist_ok=True)
    with default_server(config=options.config) as server:
        workload = BRIEF if options.brief else FULL
        comparison = Comparison(server, options.config, clips, workload, llama, whisper)
        print(HEAD)
        for result in (result for part in options.only for result in getattr(comparison, part)()):
            results.append(result)
            print(result.line(), flush=True)
    (options.output / "comparison.md").write_text(table(results), "utf-8")
    (options.output / "comparison.json").write_text(json.dumps([*map(asdict, results)], indent=2))
    plot(results).savefig(options.output / "comparison.png", dpi=100)


if __name__ == "__main__":
    main()
