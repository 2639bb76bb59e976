#!/usr/bin/env python3
"""Holds the C ABI, the command's options and the Python names against their record.

The record has one fact on each line, as 64-bit Linux sees it. Every recorded fact must stay true,
except that a struct which is allowed to grow may get larger.
"""

import argparse
import ast
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Callers only ever get a pointer to one of these, so they can grow without a struct_size.
MADE_BY_THE_LIBRARY = {"objlane_object", "objlane_tensors_info"}
STRUCT = re.compile(r"typedef struct (\w+) \{(.*?)\} \1;")
FUNCTION = re.compile(r"(OBJLANE_API|typedef) ([\w *]+?)(\w+)\(([^)]*)\);")
FIELD = re.compile(r"(.*?)(\w+)((?:\[\w+\]|\)\(.*\))?)")


def output(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def without_names(parameters: str) -> str:
    return ", ".join(re.sub(r"(?<=[ *])\w+$", "", one).strip() for one in parameters.split(", "))


def layout_statements(struct: str, body: str) -> Iterator[str]:
    """C that prints a struct's size, its fields, and how far it reaches past the last of them."""
    is_sized = body.startswith(" size_t struct_size;")
    kind = "growing" if is_sized or struct in MADE_BY_THE_LIBRARY else "fixed"
    yield f'printf("struct {struct}: {kind}, %zu bytes\\n", sizeof({struct}));'
    for declaration in body.split(";")[:-1]:
        match = FIELD.fullmatch(declaration.strip())
        if not match:
            raise ValueError(f"cannot read '{declaration}' in {struct}")
        before, name, after = match.groups()
        after = re.sub(r"(?<=\().*(?=\))", lambda inner: without_names(inner[0]), after)
        offset = f"offsetof({struct}, {name})"
        yield f'printf("field {struct}.{name}: {before.strip()}{after} at %zu\\n", {offset});'
    if is_sized:
        padding = f"sizeof({struct}) - {offset} - sizeof((({struct} *)0)->{name})"
        yield f'printf("padding {struct}: %zu\\n", {padding});'


def c_facts(header: Path) -> Iterator[str]:
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    macros = re.findall(r"^#define (OBJLANE_(?!API\b|VERSION\b)\w+) ", text, re.MULTILINE)
    code = " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split()).replace("( ", "(")
    for keyword, result, name, parameters in FUNCTION.findall(code):
        kind = "callback" if keyword == "typedef" else "function"
        yield f"{kind} {name}: {result.strip()} ({without_names(parameters)})"

    statements = [line for found in STRUCT.findall(code) for line in layout_statements(*found)]
    for name in re.findall(r"(OBJLANE_\w+) ?[=,}]", code) + macros:
        statements.append(f'printf("constant {name}: %lld\\n", (long long)(intptr_t){name});')
    source = f"#include <stdio.h>\nint main(void) {{ {' '.join(statements)} }}"
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "facts")
        output("cc", "-include", header, "-o", program, "-xc", "-", text=source)
        yield from output(program).splitlines()


def symbol_facts(library: Path) -> Iterator[str]:
    for name, node in re.findall(r" T (\w+)@+(\S+)", output("nm", "-D", library)):
        yield f"symbol {name}: {node}"


def command_facts(program: Path) -> Iterator[str]:
    def options(*command: str) -> Iterator[str]:
        page = output(program, *command, "--help")
        for letter, word in re.findall(r"^  (?:(-\w), )?(--[\w-]+)", page, re.MULTILINE):
            yield from filter(None, (letter, word))

    everywhere = set(options())
    yield from (f"command objlane {option}" for option in sorted(everywhere))
    listing = output(program, "--help").split("Commands:\n")[1].split("\n\n")[0]
    for command in re.findall(r"^  (\w+)", listing, re.MULTILINE):
        yield f"command objlane {command}"
        own = set(options(command)) - everywhere
        yield from (f"command objlane {command} {option}" for option in sorted(own))


def members(file: Path, name: str) -> Iterator[str]:
    """The methods and fields of a class, or the parameters of a function."""
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            yield from (f"({one.arg})" for one in node.args.args + node.args.kwonlyargs)
        elif isinstance(node, ast.ClassDef) and node.name == name:
            for member in node.body:
                if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
                    yield f".{member.name}"
                elif isinstance(member, ast.AnnAssign):
                    yield f".{ast.unparse(member.target)}"


def python_facts(folder: Path) -> Iterator[str]:
    """Read and not imported, which would take PyTorch."""
    for init in sorted(folder.rglob("__init__.py")):
        package = ".".join(init.parent.relative_to(folder.parent).parts)
        homes: dict[str, Path] = {}
        for node in ast.parse(init.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.level == 1:
                homes |= {one.name: init.with_name(f"{node.module}.py") for one in node.names}
            elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                for name in ast.literal_eval(node.value):
                    for member in ["", *members(homes.get(name, init), name)]:
                        if not member.startswith("._"):
                            yield f"python {package}.{name}{member}"


def growing_sizes(facts: list[str]) -> dict[str, int]:
    found = (re.fullmatch(r"struct (\w+): growing, (\d+) bytes", fact) for fact in facts)
    return {match[1]: int(match[2]) for match in found if match}


def breaks(recorded: list[str], current: list[str]) -> Iterator[str]:
    old_sizes, new_sizes = growing_sizes(recorded), growing_sizes(current)
    for fact in recorded:
        name = fact.split()[1].rstrip(":")
        has_grown = name in old_sizes and new_sizes.get(name, 0) > old_sizes[name]
        if fact not in current and not has_grown:
            yield f"no longer true: {fact}"
    # An older caller leaves anything in padding, and the library would take it for a field.
    for fact in current:
        field = re.fullmatch(r"field (\w+)\..* at (\d+)", fact)
        if field and fact not in recorded:
            is_fixed = any(old.startswith(f"struct {field[1]}: fixed") for old in recorded)
            if is_fixed or int(field[2]) < old_sizes.get(field[1], 0):
                yield f"not past the end of a struct that may grow: {fact}"
        elif fact.startswith("padding ") and not fact.endswith(": 0"):
            yield f"bytes after the last field: {fact}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--header", type=Path, default=ROOT / "include/objlane.h")
    parser.add_argument("--record", action="store_true", help="write the record anew")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    facts = [
        *c_facts(arguments.header),
        *symbol_facts(build / "libobjlane.so"),
        *command_facts(build / "objlane"),
        *python_facts(ROOT / "python/objlane"),
    ]
    current = list(dict.fromkeys(facts))
    record = ROOT / "scripts/interfaces.txt"
    if arguments.record:
        record.write_text("".join(f"{fact}\n" for fact in current))
    recorded = record.read_text().splitlines()
    problems = list(breaks(recorded, current))
    for problem in problems:
        print(problem)
    if not problems and set(current) - set(recorded):
        print("The interfaces have grown. Record that with: make interfaces")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
