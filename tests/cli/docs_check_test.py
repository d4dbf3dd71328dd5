"""Shows that the check of the docs fails for each kind of fault, and runs nothing.

docs_check_test.py TROUPE
"""

import subprocess
import sys
import tempfile
from pathlib import Path

CHECK = Path(__file__).resolve().parents[2] / "scripts/check_docs.py"
# A page, and what the check must say of it.
FAULTS = [
    ("Run `troupe tran run.toml`.", 'there is no command "tran"'),
    ("Run `troupe checkpoint mend`.", "verify"),
    ("Pass `troupe generate --colour`.", "there is no option --colour"),
    ("```sh\ntroupe train\n```", "CONFIG is required"),
    ("```sh\ntroupe train run.toml \\\n  --continue\n```", "--continue"),
    ("```\ntroupe train CONFIG [--resume]\n             [--fast N]\n```", "--fast"),
    ("```sh\nid=$(troupe job submit --detach -- ./program)\n```", "--detach"),
    ("```sh\nsbatch --wrap 'troupe slurm --hurry -- ./program'\n```", "--hurry"),
    ("```sh\ntroupe generate model --prompt 'Once\n```", "a shell cannot read it"),
    ("```sh\ntroupe train run.toml --set run.steps=5 --set run.step=5\n```", "unknown key run.step;"),
    ("Run `troupe train run.toml --set=ppo.passes=2`.", "unknown key ppo.passes"),
    ("Run `troupe rlhf run.toml --set ppo.passes=many`.", "ppo.passes is"),
    ("```toml\n[ppo]\npasses = 2\nclip = 0.2\n```", "unknown key ppo.clip"),
    ("Run `troupe dpo run.toml --set dpo.loss=square`.", "dpo.loss is"),
    ("```toml\n[grpo]\ngenerations = 1\n```", "grpo.generations is"),
    ("```toml\n[data]\npacking = true\n[dpo]\nbeta = 0.1\n```", "data.packing has no meaning"),
    ("Pass `troupe serve --workers`.", "there is no option --workers"),
    ("```toml\n[run]\ndevice = cuda\n```", "this is not TOML"),
    ("Run `troupe-bench kernel`.", "no suite kernel"),
    ("```sh\npython scripts/train.py\n```", "there is no scripts/train.py"),
    ("```sh\npython scripts/check_docs.py --quickly\n```", "there is no option --quickly"),
    ("```sh\nexamples/demo.toml\n```", "is not executable"),
    ("See [the guide](gone.md).", "gone.md leads nowhere"),
    ("See [the `long`\nguide](gone.md).", "gone.md leads nowhere"),
]


def check(page: Path, text: str) -> subprocess.CompletedProcess[str]:
    page.write_text(text + "\n")
    return subprocess.run([sys.executable, CHECK, sys.argv[1], page], capture_output=True, text=True)


def check_installed_links(folder: Path) -> None:
    prefix = folder / "prefix"
    page = prefix / "share/doc/Troupe/docs/tutorials/page.md"
    page.parent.mkdir(parents=True)
    (prefix / "share/doc/Troupe/examples").mkdir()
    (folder / "outside.md").touch()
    for link, status in [("../../examples", 0), ("../../scripts", 1), ("../../../../../../outside.md", 1)]:
        page.write_text(f"See [this]({link}).\n")
        result = subprocess.run(
            [sys.executable, CHECK, "--installed", prefix], capture_output=True, text=True
        )
        assert result.returncode == status and f": {status} faults" in result.stdout, (link, result)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        page = folder / "page.md"
        for text, fault in FAULTS:
            result = check(page, text)
            assert result.returncode == 1 and fault in result.stdout and ": 1 faults" in result.stdout, (
                text,
                result,
            )

        (folder / "rows.csv").write_text("a\n1\n")
        result = check(page, f"```sh\ntroupe data convert {folder}/rows.csv {folder}/rows.jsonl | cat\n```")
        assert result.returncode == 0, result
        assert not (folder / "rows.jsonl").exists()

        check_installed_links(folder)


if __name__ == "__main__":
    main()
