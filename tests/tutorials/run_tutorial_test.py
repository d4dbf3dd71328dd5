"""Shows that the runner of tutorials fails for each kind of untrue page, and leaves no process behind.

run_tutorial_test.py PREFIX
"""

import subprocess
import sys
import tempfile
from pathlib import Path

RUNNER = Path(__file__).with_name("run_tutorial.py")
FILE = "Save this as `a.txt`:\n\n```text\none\n```\n\nAdd this to `a.txt`:\n\n```text\ntwo\n```\n\n"


def step(commands: str, output: str) -> str:
    return f"```sh\n{commands}\n```\n\n```text\n{output}\n```\n\n"


TRUE_PAGES = [FILE + step("cat a.txt", "one\ntwo"), FILE + step("cat a.txt a.txt", "o...\n...\ntwo")]
# A page, and what the runner must say of it.
UNTRUE_PAGES = [
    (FILE + step("cat a.txt", "one"), "other output"),
    (FILE + step("cat a.txt", "one\ntwo\nthree"), "other output"),
    (FILE + step("cat a.txt", "o...o"), "other output"),
    (step("false\necho one", "one"), "ended with status 1"),
    (step("false | cat\necho one", "one"), "ended with status 1"),
    (step("echo one\nexit", "one") + step("echo two", "two"), "the shell ended before"),
    (step("echo one", "one") + "```cpp\nint main() {}\n```\n", "not a file, commands or their output"),
    ("```sh\ntrue\n```\n", "no output to compare"),
]


def run(page: Path, text: str) -> subprocess.CompletedProcess[str]:
    page.write_text(text)
    return subprocess.run([sys.executable, RUNNER, sys.argv[1], page], capture_output=True, text=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        page, lock = Path(name) / "page.md", Path(name) / "lock"
        for text in TRUE_PAGES:
            result = run(page, text)
            assert result.returncode == 0, (text, result)
        for text, fault in UNTRUE_PAGES:
            result = run(page, text)
            assert result.returncode == 1 and fault in result.stderr, (text, result)

        # The background process holds the lock for as long as it lives.
        result = run(page, step(f"exec 9>{lock}\nflock 9\nsleep 120 &\nfalse", ""))
        assert "ended with status 1" in result.stderr, result
        subprocess.run(["flock", "--wait", "30", lock, "true"], check=True)


if __name__ == "__main__":
    main()
