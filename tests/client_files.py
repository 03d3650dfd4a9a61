"""Writes clients' files in the many ways that people and programs lay them out, from a seed."""

import json
import re

COMMENTS = ['a "quoted" word, and a comma,]', 'command = "npx"', "args: [x]", "https://example.com/*", "naïve 😀"]


def saved(text, rng):
    text = text.rstrip("\n") + rng.choice(["", "\n", "\n", "\n\n"])
    text = text.replace("\n", rng.choice(["\n", "\r\n"]))
    return text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))


def shuffled(table, rng):
    return rng.sample(list(table.items()), len(table))


def as_json(document, rng):
    step, colon = rng.choice(["  ", "    ", "\t"]), rng.choice([": ", ":", " : "])
    has_comments, is_ascii = rng.random() < 0.6, rng.random() < 0.3

    def comment(form):
        return form.format(rng.choice(COMMENTS)) if has_comments and rng.random() < 0.2 else ""

    def spell(value, indent):
        if not isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=is_ascii)
        if isinstance(value, dict):
            items = [spell(key, "") + colon + spell(each, indent + step) for key, each in shuffled(value, rng)]
        else:
            items = [spell(each, indent + step) for each in value]
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        commas = [","] * (len(items) - 1) + ["," * (has_comments and rng.random() < 0.3)]
        items = [comment("/* {} */ ") + item + comma for item, comma in zip(items, commas, strict=False)]
        if rng.random() < 0.3:
            return opening + rng.choice(["", " "]).join(items) + closing
        return (
            opening + "".join(f"\n{indent}{step}{item}{comment(' // {}')}" for item in items) + f"\n{indent}{closing}"
        )

    return saved(comment("// {}\n") + spell(document, ""), rng)


def _hash_comment(rng):
    return f"  # {rng.choice(COMMENTS)}" if rng.random() < 0.25 else ""


def as_toml(document, rng):
    equals, indent = rng.choice([" = ", "=", "   = "]), rng.choice(["", "  "])

    def name(keys):
        return ".".join(key if re.fullmatch(r"[A-Za-z_]+", key) and rng.random() < 0.9 else spell(key) for key in keys)

    def spell(value):
        if isinstance(value, dict):
            return "{ " + ", ".join(name([key]) + equals + spell(each) for key, each in shuffled(value, rng)) + " }"
        if isinstance(value, list):
            if rng.random() < 0.6:
                return "[" + ", ".join(map(spell, value)) + "]"
            return "[\n" + "".join(f"  {spell(each)},{_hash_comment(rng)}\n" for each in value) + "]"
        if isinstance(value, str) and "'" not in value and rng.random() < 0.3:
            return f"'{value}'"
        return json.dumps(value, ensure_ascii=False)

    def lines(table, header, dotted, sections):
        for key, value in shuffled(table, rng):
            form = rng.choice(["section", "section", "dotted", "inline"]) if isinstance(value, dict) else "inline"
            if form == "section" and not dotted:
                body = "".join(lines(value, (*header, key), (), sections))
                sections.append(f"\n[{name((*header, key))}]{_hash_comment(rng)}\n{body}")
            elif form == "dotted" and value:
                yield from lines(value, header, (*dotted, key), sections)
            else:
                yield f"{indent}{name((*dotted, key))}{equals}{spell(value)}{_hash_comment(rng)}\n"

    sections = [f'\n[[skills]]\ncommand = "npx"{_hash_comment(rng)}\n' for _ in range(rng.randrange(3))]
    top = "".join(lines(document, (), (), sections))
    rng.shuffle(sections)
    return saved(top + "".join(sections), rng)


def as_yaml(document, rng):
    step = rng.choice(["  ", "    "])

    def flow(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{flow(key)}: {flow(each)}" for key, each in shuffled(value, rng)) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(flow, value)) + "]"
        if isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w/.-]{5,}", value) and rng.random() < 0.7:
            return value
        return json.dumps(value, ensure_ascii=False)

    def block(table, indent):
        for key, value in shuffled(table, rng):
            opening, is_block = f"{indent}{flow(key)}:", rng.random() < 0.75
            if rng.random() < 0.15:
                yield f"{indent}# {rng.choice(COMMENTS)}\n"
            if isinstance(value, dict) and value and is_block:
                yield f"{opening}{_hash_comment(rng)}\n"
                yield from block(value, indent + step)
            elif isinstance(value, list) and value and is_block:
                dash = indent + rng.choice(["", step]) + "- "
                yield f"{opening}\n" + "".join(f"{dash}{flow(each)}{_hash_comment(rng)}\n" for each in value)
            elif isinstance(value, str) and value.isprintable() and value.strip() == value != "" and rng.random() < 0.1:
                yield f"{opening} >-\n{indent}{step}{value}\n"
            else:
                yield f"{opening} {flow(value)}{_hash_comment(rng)}\n"

    return saved(rng.choice(["", "---\n"]) + "".join(block(document, "")), rng)


WRITERS = {"JSON": as_json, "TOML": as_toml, "YAML": as_yaml}
