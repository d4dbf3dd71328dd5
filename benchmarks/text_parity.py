"""Holds tokenizers and chat formats to Hugging Face's libraries, and exits 1 if they disagree.

    text_parity.py PROBE [FOLDER...] [--llama2-template FILE]...

Run it with a Python that has tokenizers, transformers and trl. PROBE is the built troupe-text-probe. The
script trains a small tokenizer with the pipeline of each family. A FOLDER adds a real one, such as a copy of
HuggingFaceTB/SmolLM2-135M-Instruct. The vendors' chat templates are those that trl ships. It has none of
Llama 2, so that one is compared only if it is given.
"""

import argparse
import copy
import importlib.util
import json
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

Json = Any
Messages = list[dict[str, Json]]

MARK = "\u2581"
TEXTS = [
    "",
    " ",
    "Hello world, it's 1234567 o'clock. I'LL go;  we'd   stay!\n\n\tThen /usr/bin\r\n",
    " leading and trailing  ",
    "D\u00e9j\u00e0 vu, de\u0301ja\u0300 vu, \u212b \u1e9b\u0323",
    "\u1112\u1161\u11ab \uac00\u11a7 q\u0307\u0323",
    "\u4e16\u754c\u4f60\u597d \U0001f642\U0001f469\u200d\U0001f467 \u00bd \u0663\u0664"
    " \u00a0\u2003\u180e\u0085.",
    f"ab\x04cd\x00\x1c {MARK}x{MARK}{MARK} <0x0A> camelCaseWord HTTPServer",
    "<s>a</s> <s> b </s><s>[INST] c [/INST]<|im_start|>user\n<think>x</think><|im_end|>",
    "a <left> b <right> c <both>  <both>\n d <normal> e<normal> <right><left>",
]
STRIPPING_TOKENS = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("<normal>", normalized=True),
]
INSTRUCTION_TOKENS = ["[INST]", "[/INST]", "[TOOL_CALLS]"] + [
    f"[{slash}{name}]" for name in ("AVAILABLE_TOOLS", "TOOL_RESULTS") for slash in ("", "/")
]
WORD_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
BEFORE_WORD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def byte_level(words: list[str], special: list[str], nfc: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=not nfc))
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    split = pre_tokenizers.Split(Regex("|".join([*words, SPACES])), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(training_text(), trainer)
    tokenizer.add_special_tokens(special)
    return tokenizer


def sentencepiece(
    scheme: str,
    *,
    split: bool = False,
    missing_bytes: range = range(0),
    fuse_unk: bool = True,
    across_words: bool = False,
    normalized_special: bool = False,
    special: tuple[str, ...] = (),
) -> Tokenizer:
    """`scheme` is a prepend_scheme of Metaspace, or "legacy" for Llama 2's normalizer."""
    draft = Tokenizer(models.BPE())
    draft.pre_tokenizer = pre_tokenizers.Metaspace(split=not across_words)
    draft.train_from_iterator(training_text(), trainers.BpeTrainer(vocab_size=600, show_progress=False))
    learned = json.loads(draft.to_str())["model"]
    fallback = [f"<0x{byte:02X}>" for byte in range(256) if byte not in missing_bytes]
    spellings = dict.fromkeys(["<unk>", "<s>", "</s>", *fallback, *learned["vocab"], MARK * 2])
    merges = [(left, right) for left, right in learned["merges"]] + [(MARK, MARK)]
    vocabulary = {spelling: index for index, spelling in enumerate(spellings)}
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=fuse_unk, byte_fallback=True)
    )
    if scheme == "legacy":
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]
        )
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    stages = [
        decoders.Replace(MARK, " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1, 0),
    ]
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme) if split else decoders.Sequence(stages)
    tokenizer.add_special_tokens(
        [AddedToken(text, normalized=normalized_special) for text in ("<unk>", "<s>", "</s>", *special)]
    )
    return tokenizer


def training_text() -> list[str]:
    """Prose in ASCII, and some other letters. Most of TEXTS' other characters are left to the fallbacks."""
    prose = (argparse.__doc__ or "").splitlines() + (json.__doc__ or "").splitlines()
    return prose + ["Hello world, d\u00e9j\u00e0 vu \u4e16\u754c 1234"] * 20


def small_tokenizers() -> dict[str, Tokenizer]:
    signs = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
    qwen = byte_level(
        [WORD_ENDINGS, BEFORE_WORD + r"\p{L}+", r"\p{N}", signs], ["<|im_start|>", "<|im_end|>"], nfc=True
    )
    tags = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    qwen.add_tokens([AddedToken(tag, normalized=False) for tag in tags])
    cased_words = [f"{BEFORE_WORD}{UPPER}*{LOWER}+", f"{BEFORE_WORD}{UPPER}+{LOWER}*"]
    found = {
        "qwen": qwen,
        "llama3": byte_level(
            [WORD_ENDINGS, BEFORE_WORD + r"\p{L}+", r"\p{N}{1,3}", signs],
            ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
        ),
        "nemo": byte_level(
            [*cased_words, r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"], ["<s>", "</s>", *INSTRUCTION_TOKENS]
        ),
        "llama2": sentencepiece("legacy"),
        "llama2 with normalized special tokens": sentencepiece("legacy", normalized_special=True),
        "llama2 with merges across words": sentencepiece("legacy", across_words=True),
        "mistral": sentencepiece("first"),
        "mistral-v0.3": sentencepiece("first", special=tuple(INSTRUCTION_TOKENS)),
        "fused unknown tokens": sentencepiece("first", missing_bytes=range(0xE0, 0xF0)),
        "separate unknown tokens": sentencepiece("first", missing_bytes=range(256), fuse_unk=False),
        "always": sentencepiece("always"),
        "never": sentencepiece("never"),
    }
    found |= {
        f"{scheme}, split": sentencepiece(scheme, split=True) for scheme in ("always", "first", "never")
    }
    for tokenizer in found.values():
        tokenizer.add_tokens(STRIPPING_TOKENS)
    return {name: Tokenizer.from_str(tokenizer.to_str()) for name, tokenizer in found.items()}


def say(role: str, content: Json, **more: Json) -> dict[str, Json]:
    return {"role": role, "content": content, **more}


def call(name: str, arguments: Json, call_id: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


PARAMETERS = {"type": "object", "properties": {"z": {"minimum": 1e-05}, "a": {}}, "required": []}
TOOLS = [
    {"type": "function", "function": {"name": "sky", "description": "<\u00e9>", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "time"}},
]
SKY = call("sky", {"town": 'Z\u00fcrich "old"\n', "days": [1, 2.0, None, True], "at": {}}, "abcdefghi")
TIME = call("time", {}, "123456789")
SUN, NOON = say("tool", 'sun "x"', tool_call_id="abcdefghi"), say("tool", "12", tool_call_id="123456789")
ASK, TELL = say("user", "Weather?"), say("assistant", "Sunny")
ROWS: list[tuple[Messages, Json]] = [
    ([say("user", "What is 1234567 + 89?"), say("assistant", "It's 1,234,656.")], None),
    ([say("system", " Be brief. "), say("user", "  De\u0301j\u00e0?\n\n"), say("assistant", TEXTS[6])], None),
    ([say("user", "IT'S  over\t\u00a0"), say("assistant", "\n\n  No!?\n\u2003"), ASK, TELL], None),
    ([say("system", "Be brief."), ASK, TELL, say("user", "And now?")], None),
    ([ASK, say("assistant", "<think>\nA\n</think>\n\nB"), ASK, say("assistant", "<think>C</think>D")], None),
    ([ASK, say("assistant", "Sunny", reasoning_content="\nLook up.\n")], None),
    ([ASK, TELL], TOOLS),
    ([say("system", "Be brief."), ASK, say("assistant", "", tool_calls=[SKY]), SUN, TELL], TOOLS),
    ([ASK, say("assistant", "Wait.", tool_calls=[SKY, TIME]), SUN, NOON, TELL, ASK, TELL], TOOLS),
]
FORMATS_WITH_TOOLS = {"qwen2.5", "qwen3", "llama3.1", "mistral-v0.3", "mistral-nemo"}
# Each must be recognized as its format. Any other template of trl must be refused, or be written rightly.
VENDOR_TEMPLATES = {
    "chatml": ["qwen2", "qwen2_base", "smollm2"],
    "qwen2.5": ["qwen2_5", "qwen2_5_base", "qwen2_5_v2", "qwen3_instruct_2507"],
    "qwen3": ["qwen3", "qwen3_v2", "qwen3_instruct_2507_v2", "qwen3_thinking_2507"],
    "llama3": ["llama3"],
    "llama3.1": ["llama3_1", "llama3_2"],
    "mistral": ["mistral", "mistral_v2", "mistral_v3"],
    "mistral-v0.3": ["mistral_7b_v0_3"],
    "mistral-nemo": ["mistral_nemo"],
}
TOKENIZERS_OF_FORMAT = {
    "chatml": ["qwen"],
    "qwen2.5": ["qwen"],
    "qwen3": ["qwen"],
    "llama3": ["llama3"],
    "llama3.1": ["llama3"],
    "llama2": ["llama2", "mistral", "llama2 with normalized special tokens"],
    "mistral": ["mistral", "llama2", "always"],
    "mistral-v0.3": ["mistral-v0.3"],
    "mistral-nemo": ["nemo"],
    "plain": ["llama2", "mistral", "qwen"],
}


@dataclass
class Model:
    tokenizer: Tokenizer
    config: dict[str, Json]

    @staticmethod
    def with_template(tokenizer: Tokenizer, template: str | None) -> "Model":
        def first_known(*tokens: str) -> str | None:
            return next((token for token in tokens if tokenizer.token_to_id(token) is not None), None)

        start, end = first_known("<|begin_of_text|>", "<s>"), first_known("<|eot_id|>", "<|im_end|>", "</s>")
        return Model(tokenizer, {"bos_token": start, "eos_token": end, "chat_template": template})


class Comparison:
    """Prints each comparison as it is made."""

    def __init__(self, probe: str) -> None:
        self.probe = probe
        self.failures = 0

    def ask(self, model: Model, **question: Json) -> Json:
        files = {
            "tokenizer.json": model.tokenizer.to_str(),
            "tokenizer_config.json": json.dumps(model.config),
        }
        text = json.dumps([{"files": files, **question}])
        run = subprocess.run([self.probe], input=text.encode(), stdout=subprocess.PIPE, check=True)
        return json.loads(run.stdout)[0]

    def check(self, label: str, pairs: list[tuple[Json, Json]]) -> None:
        wrong = [(ours, theirs) for ours, theirs in pairs if ours != theirs]
        self.failures += bool(wrong) or not pairs
        print(
            f"{'FAILED' if wrong or not pairs else 'ok':6} {len(pairs) - len(wrong)} of {len(pairs)}: {label}"
        )
        for ours, theirs in wrong[:1]:
            print(f"  Troupe:       {ours!r:.1000}\n  Hugging Face: {theirs!r:.1000}")

    def compare_tokenizer(self, name: str, tokenizer: Tokenizer) -> None:
        draw = random.Random(1)
        pieces = [*" ".join(TEXTS).split(" "), *"".join(TEXTS), *[" "] * 100]
        texts = TEXTS + ["".join(draw.choices(pieces, k=draw.randrange(1, 30))) for _ in range(1000)]
        ids = [encoding.ids for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)]
        size = tokenizer.get_vocab_size()
        tokens = ids + [[draw.randrange(size) for _ in range(8)] for _ in range(1000)]
        decoded = tokenizer.decode_batch(tokens, skip_special_tokens=False)
        ours = self.ask(Model(tokenizer, {}), texts=texts, tokens=tokens)
        if "error" in ours:
            sys.exit(f"{name}: {ours['error']}")
        self.check(f"ids of {name}", list(zip(ours["ids"], ids, strict=True)))
        self.check(f"decoding of {name}", list(zip(ours["decoded"], decoded, strict=True)))
        # A cut within a character, or within a run of bytes that is not UTF-8, changes the text.
        streamed = zip(ours["streamed"], decoded, strict=True)
        self.check(f"streaming of {name}", [pair for pair in streamed if "\ufffd" not in "".join(pair)])

    def ask_chats(self, model: Model, **question: Json) -> Json:
        rows = [
            {"messages": json.dumps(messages), "tools": json.dumps(tools or [])} for messages, tools in ROWS
        ]
        return self.ask(model, rows=rows, **question)

    def compare_chats(self, label: str, model: Model, ours: Json, expected_format: str) -> None:
        pairs = [(ours.get("format", ours), expected_format)]
        theirs = PreTrainedTokenizerFast(
            tokenizer_object=copy.deepcopy(model.tokenizer), chat_template=model.config["chat_template"]
        )
        # Llama 3.2 would write today's date.
        variables = {key: model.config.get(key) or "" for key in ("bos_token", "eos_token")}
        variables["date_string"] = "26 Jul 2024"
        for (messages, tools), chat in zip(ROWS, ours.get("chats", []), strict=False):
            if (
                any("tool_calls" in message for message in messages)
                and expected_format not in FORMATS_WITH_TOOLS
            ):
                continue
            try:
                text, prompt = (
                    theirs.apply_chat_template(
                        messages, tools=tools, tokenize=False, add_generation_prompt=add, **variables
                    )
                    for add in (False, True)
                )
            except Exception as refusal:  # The template does not take such a conversation.
                if type(refusal).__name__ != "TemplateError":
                    raise
                continue
            if "error" in chat:
                pairs.append((chat["error"], text))
                continue
            ids = theirs.encode(str(text), add_special_tokens=False)
            # A template that ignores add_generation_prompt may end with the header of one more answer.
            pairs.append((chat["text"], str(text)[: len(chat["text"])] if text == prompt else text))
            pairs.append((chat["ids"], ids[: len(chat["ids"])]))
            pairs.append((chat["prompt_ids"], theirs.encode(str(prompt), add_special_tokens=False)))
            pairs.append(last_answer(theirs, messages, tools, variables, chat))
        self.check(label, pairs)

    def compare_template(self, label: str, model: Model, expected_format: str) -> None:
        """The template itself, and the one that Troupe saves when it is given another system prompt."""
        self.compare_chats(label, model, self.ask_chats(model, format="auto"), expected_format)
        self.compare_saved(label, model, expected_format, format="auto", system_prompt='Say "hi" {x}\\.\nOK')

    def compare_saved(self, label: str, model: Model, expected_format: str, **question: Json) -> None:
        ours = self.ask_chats(model, **question)
        saved = Model(model.tokenizer, json.loads(ours["saved_config"])) if "error" not in ours else model
        self.compare_chats(f"{label}, as saved", saved, ours, expected_format)
        again = self.ask_chats(saved, format="auto")
        self.check(f"{label}, as saved and read again", [(again.get("chats", again), ours.get("chats"))])


def last_answer(
    theirs: Json, messages: Messages, tools: Json, variables: Json, chat: Json
) -> tuple[Json, Json]:
    """The tokens with a loss in a row of one answer: ours, and those after the prompt of transformers."""
    # Mistral v0.3 puts a system message in the prompt, but not in the row that has the answer.
    if len(messages) != 2 or any("system message" in warning for warning in chat["warnings"]):
        return sum(chat["in_answer"]) > 0, True
    prompt = theirs.apply_chat_template(
        messages[:1], tools=tools, add_generation_prompt=True, return_dict=True, **variables
    )["input_ids"]
    length = next((at for at, token in enumerate(prompt) if token != chat["ids"][at]), len(prompt))
    return chat["in_answer"], [at >= length for at in range(len(chat["ids"]))]


def compare_formats(comparison: Comparison, tokenizers: dict[str, Tokenizer], llama2: list[Path]) -> None:
    package = importlib.util.find_spec("trl")
    if package is None or package.origin is None:
        sys.exit("trl is not installed")
    folder = Path(package.origin).parent / "chat_templates"
    files = {name: [folder / f"{stem}.jinja" for stem in stems] for name, stems in VENDOR_TEMPLATES.items()}
    files["llama2"] = llama2
    for name, kinds in TOKENIZERS_OF_FORMAT.items():
        for kind in kinds:
            if name != "llama3.1":
                bare = Model.with_template(tokenizers[kind], None)
                comparison.compare_saved(f"{name} without a template, on {kind}", bare, name, format=name)
            for file in files.get(name, []):
                model = Model.with_template(tokenizers[kind], file.read_text())
                comparison.compare_template(f"{file.name} on {kind}", model, name)

    refused = 0
    for file in sorted(set(folder.glob("*.jinja")).difference(*files.values())):
        template = file.read_text()
        kind = "qwen" if "<|im_start|>" in template else "llama3" if "<|eot_id|>" in template else "nemo"
        model = Model.with_template(tokenizers[kind], template)
        ours = comparison.ask_chats(model, format="auto")
        if "no format that Troupe knows" in ours.get("error", ""):
            refused += 1
        else:
            comparison.compare_chats(file.name, model, ours, ours.get("format", ""))
    print(f"{refused} other templates are refused")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe")
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--llama2-template", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    comparison = Comparison(arguments.probe)
    tokenizers = small_tokenizers()
    for name, tokenizer in tokenizers.items():
        comparison.compare_tokenizer(name, tokenizer)
    for folder in arguments.folders:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        comparison.compare_tokenizer(folder.name, tokenizer)
        model = Model(tokenizer, json.loads((folder / "tokenizer_config.json").read_text()))
        if "chat_template" in model.config:
            ours = comparison.ask_chats(model, format="auto")
            comparison.compare_template(folder.name, model, ours.get("format", ""))
    compare_formats(comparison, tokenizers, arguments.llama2_template)
    print(f"{comparison.failures} comparisons failed")
    return 1 if comparison.failures else 0


if __name__ == "__main__":
    sys.exit(main())
