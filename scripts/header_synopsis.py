"""Reduces a C++ header to what its user needs: the public declarations, with their comments and no bodies.

This is no C++ parser. It matches brackets, and relies on clang-format's spacing to tell a function's body
from a braced initializer.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

NOT_CODE = re.compile(
    r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\])+'|^#(?:\\\n|.)*""", re.M
)
ACCESS_LABEL = re.compile(r"(?:public|protected|private):")
MACRO_CALL = re.compile(r"[A-Z_]+\(")
# Hooks that msgpack, coroutines and Troupe itself call. One is shown only if it has a comment.
HOOK = re.compile(r"msgpack_\w+|MSGPACK_\w+|await_\w+|promise_type|describe_schema|PacksEmptyAsNil")
# It only steers overload resolution.
INTERNAL_CONSTRAINT = re.compile(r"\n +requires\(!detail::starts_with<.*\)(?=\n)")


@dataclass
class Declaration:
    above: str  # The comments and empty lines before it.
    text: str  # Up to its body or its members, if it has any.
    outline: str  # The same on one line, without template parameters and with all brackets emptied.
    beside: str = ""  # The comment at the end of its last line.
    members: list["Declaration"] | None = None  # Of a class or a namespace.

    @property
    def is_namespace(self) -> bool:
        return self.outline.startswith("namespace")

    @property
    def is_documented(self) -> bool:
        return "///" in self.above + self.beside

    @property
    def name(self) -> str:
        if named := re.match(
            r"(?:enum class|enum|class|struct|union|using|concept|namespace) ([\w:]+)", self.outline
        ):
            return named[1]
        named = re.search(r"(operator\b.*?|~?\w+)(?:<>)?(?:\(| =|\{|\[|;|,|$)", self.outline)
        return named[1] if named else ""


def outline_of(code: str) -> str:
    code = re.sub(r"\[\[.*?]] ?", "", " ".join(code.split()))
    code = re.sub(r"operator[^\w (]+", "operator@", code).replace("->", " ")
    kept, depth = "", 0
    for character in code:
        # Inside round brackets and braces, < and > may be comparisons.
        is_angle = character in "<>" and (depth == 0 or kept.endswith("<"))
        is_other = character in "(){}" and (depth == 0 or not kept.endswith("<"))
        if (is_angle or is_other) and character in ">)}":
            depth = max(depth - 1, 0)
        if depth == 0:
            kept += character
        if (is_angle or is_other) and character in "<({":
            depth += 1
    return re.sub(r"^template <> (?:requires(?:\(\)| \S+) )?", "", kept)


class Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        # The same length as the text, so one offset serves both.
        self.code = NOT_CODE.sub(lambda found: re.sub(r".", " ", found[0]), text)

    def after_brackets(self, opening: int) -> int:
        depth = 0
        for bracket in re.compile(r"[(){}]").finditer(self.code, opening):
            depth += 1 if bracket[0] in "({" else -1
            if depth == 0:
                return bracket.end()
        raise ValueError(f"the bracket on line {self.text.count(chr(10), 0, opening) + 1} is never closed")

    def end_of_head(self, start: int) -> int:
        """The offset of a declaration's semicolon, or of the brace that opens its body or its members."""
        at = start
        while mark := re.compile(r"[;({]").search(self.code, at):
            at = mark.start()
            if mark[0] == ";":
                return at
            if mark[0] == "{" and self.code[at - 1].isspace():
                outline = outline_of(self.code[start:at])
                # An enum is shown whole, and so is a variable that defines its own type.
                if not re.search(r"^enum|constexpr struct| =", outline):
                    return at
            at = self.after_brackets(at)
        raise ValueError(f"the declaration on line {self.text.count(chr(10), 0, start) + 1} never ends")

    def signature(self, start: int, body: int) -> str:
        """A function's head, without a constructor's initializers or the `try` of its body."""
        head = self.code[start:body]
        tail = re.search(r"(?<=\))(?: const| noexcept)*(\s+: |\s+try\s*$)", head)
        return self.text[start : start + tail.start(1) if tail else body].rstrip() + ";"

    def declaration_at(self, start: int, above: str) -> tuple[Declaration, int]:
        """Also gives the offset of its end."""
        if MACRO_CALL.match(self.code, start):
            end = self.after_brackets(start)
            end += self.code.startswith(";", end)
            return Declaration(above, self.text[start:end], outline_of(self.code[start:end])), end
        head = self.end_of_head(start)
        outline = outline_of(self.code[start:head])
        if self.code[head] == ";":
            return Declaration(above, self.text[start : head + 1], outline), head + 1
        end = self.after_brackets(head)
        if kind := re.match(r"(namespace|class|struct|union)\b", outline):
            members = list(self.public_declarations(head + 1, end - 1, is_public=kind[1] != "class"))
            scope = Declaration(above, self.text[start : head + 1], outline, members=members)
            return scope, end if scope.is_namespace else self.code.index(";", end) + 1
        while self.code.startswith(" catch", end):
            end = self.after_brackets(self.code.index("{", end))
        signature = self.signature(start, head)
        return Declaration(above, signature, outline_of(self.code[start : start + len(signature) - 1])), end

    def public_declarations(self, start: int, end: int, is_public: bool) -> Iterator[Declaration]:
        """Protected ones count too, since a user's class can derive from Troupe's."""
        at, written_access = start, "public:" if is_public else "private:"
        access, after_gap = written_access, False
        while first := re.compile(r"\S").search(self.code, at, end):
            if label := ACCESS_LABEL.match(self.code, first.start()):
                access, at = label[0], label.end()
                continue
            lines_above = self.text[at : first.start()].split("\n")[1:-1]
            above = "".join(
                line + "\n" for line in lines_above if not re.match(r"#|\s*// (clang-|NOLINT)", line)
            )
            declaration, at = self.declaration_at(first.start(), above)
            if beside := re.compile(r" +///<.*(?:\n +///<.*)*| +// (?!namespace|NOLINT).*").match(
                self.text, at
            ):
                declaration.beside, at = beside[0], beside.end()
            if access == "private:" or is_internal(declaration):
                after_gap = after_gap or above.startswith("\n")
                continue
            if access != written_access:
                yield Declaration("" if access == "public:" else "\n", access, "")
                written_access = access
                declaration.above = above.lstrip("\n")
            elif after_gap:
                declaration.above = "\n" + above.lstrip("\n")
            after_gap = False
            yield declaration


def is_internal(declaration: Declaration) -> bool:
    name, outline = declaration.name, declaration.outline
    if declaration.is_namespace:
        return name.endswith("detail") or not declaration.members
    is_forward = declaration.members is None and re.fullmatch(r"(friend )?(class|struct) [\w:<>]+", outline)
    repeats_a_method = f"::{name}(" in outline
    if is_forward or repeats_a_method or name == "static_assert":
        return True
    is_constructor = outline.removeprefix("explicit ").startswith(f"{name}(")
    wraps_internals = is_constructor and "detail::" in declaration.text
    gives_internals = re.match(r"(const )?detail::\w+&", outline)
    return bool(wraps_internals or gives_internals or HOOK.fullmatch(name)) and not declaration.is_documented


def declarations_in(header: str) -> list[Declaration]:
    return list(Scanner(header).public_declarations(0, len(header), is_public=True))


def synopsis(declarations: list[Declaration], indent: str = "") -> str:
    text = ""
    for each in declarations:
        if ACCESS_LABEL.fullmatch(each.text):
            text += f"{each.above}{indent[:-1]}{each.text}\n"
        elif each.members is None:
            text += f"{each.above}{indent}{INTERNAL_CONSTRAINT.sub('', each.text)}{each.beside}\n"
        elif each.is_namespace:
            text += f"\n{each.text}\n\n{synopsis(each.members)}\n}}\n"
        else:
            members = synopsis(each.members, indent + "  ")
            inside = f"\n{members}{indent}" if members else ""
            text += f"{each.above}{indent}{each.text}{inside}}};{each.beside}\n"
    return text.lstrip("\n")
