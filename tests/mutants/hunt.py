"""Runs the simulation against planted bugs. See scripts/mutants.

All of them go into one build, each behind a switch, and a run turns on one.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path("server/src")
SWITCH = """
fn is_planted(number: usize) -> bool {
    static PLANTED: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("MUTANT").ok()?.parse().ok());
    *PLANTED == Some(number)
}
"""


@dataclass
class Mutant:
    number: int
    name: str
    file: str
    code: str
    instead: str
    seeds: int

    def place(self) -> tuple[int, int]:
        """Where in its file the expression between the marks begins and ends."""
        parts = re.split("[«»]", self.code if "«" in self.code else f"«{self.code}»")
        # A change of line breaks does not move it.
        before, expression, after = (
            r"\s*".join(map(re.escape, re.split(r"\s+", part))) for part in parts
        )
        text = (SOURCE / self.file).read_text()
        found = list(re.finditer(f"{before}({expression}){after}", text))
        if len(found) != 1:
            sys.exit(f"the code of '{self.name}' is {len(found)} times in {self.file}")
        return found[0].span(1)


def load() -> list[Mutant]:
    listed = tomllib.loads(Path(__file__).with_name("mutants.toml").read_text())
    return [
        Mutant(number, **{"seeds": listed["seeds"], **fields})
        for number, fields in enumerate(listed["mutant"])
    ]


def plant(mutants: list[Mutant], tree: Path) -> None:
    for name in subprocess.check_output(["git", "ls-files"], text=True).splitlines():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(name, tree / name)
    for mutant in sorted(mutants, key=Mutant.place, reverse=True):
        path, (start, end) = tree / SOURCE / mutant.file, mutant.place()
        text = path.read_text()
        switched = (
            f"(if crate::is_planted({mutant.number}) {{ {mutant.instead} }}"
            f" else {{ {text[start:end]} }})"
        )
        path.write_text(text[:start] + switched + text[end:])
    root = tree / SOURCE / "lib.rs"
    root.write_text("#![allow(warnings)]\n" + root.read_text() + SWITCH)


def build(tree: Path) -> str:
    command = "cargo test --locked --profile simulation --lib --no-run"
    # With other settings, cargo keeps this build apart from that of the real code.
    apart = "--config=profile.simulation.package.quorate.codegen-units=16"
    output = subprocess.check_output(
        [*command.split(), apart, "--message-format=json-render-diagnostics"], cwd=tree
    )
    built = (json.loads(line).get("executable") for line in output.splitlines())
    return str(next(filter(None, built)))


def first_failure(program: str, seeds: int, planted: int | None) -> str | None:
    settings = {"SIMULATION_SEEDS": f"0..{seeds}", "MUTANT": str(planted)}
    run = subprocess.run(
        [program, "simulation::every_seed"],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    failure = re.search(r"^seed \d+ .*", run.stdout, re.MULTILINE)
    if not failure and "1 passed" not in run.stdout:
        sys.exit(f"the run with mutant {planted} broke off:\n{run.stdout}{run.stderr}")
    return failure[0] if failure else None


def main(words: list[str], tree: Path) -> None:
    mutants = load()
    if words == ["--check"]:
        return print(f"{len([it.place() for it in mutants])} mutants fit the code")
    chosen = [it for it in mutants if not words or any(w in it.name for w in words)]
    if not chosen:
        sys.exit("no mutant has such a name; see tests/mutants/mutants.toml")
    plant(mutants, tree)
    program, survivors = build(tree), 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sound = pool.submit(
            first_failure, program, max(it.seeds for it in chosen), None
        )
        failures = pool.map(
            lambda it: first_failure(program, it.seeds, it.number), chosen
        )
        for mutant, failure in zip(chosen, failures):
            verdict = failure or f"SURVIVED {mutant.seeds} seeds"
            print(f"{mutant.name}\n    {verdict:.150}", flush=True)
            survivors += not failure
    if sound.result():
        sys.exit(f"with no bug planted, {sound.result()}")
    print(f"{len(chosen) - survivors} of {len(chosen)} were caught")
    sys.exit(survivors > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(sys.argv[1:], Path(directory))
