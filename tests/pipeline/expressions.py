"""The part of GitHub's expression language that our workflows use."""

import json
import re

_TOKEN = re.compile(r"'[^']*'|[A-Za-z_][\w.-]*|&&|\|\||!(?!=)")
_WORDS = {"&&": " and ", "||": " or ", "!": " not ", "true": "True", "false": "False"}
_FUNCTIONS = {"fromJSON": json.loads, "cancelled": lambda: False}
_EMBEDDED = re.compile(r"\$\{\{(.*?)}}", re.DOTALL)


def evaluate(expression, contexts):
    def look_up(path):
        name, *keys = path.split(".")
        value = contexts[name]
        for key in keys:
            # GitHub gives an empty value for any misspelt name; only a variable may be unset.
            value = value.get(key, "") if name == "vars" else value[key]
        return value

    def translate(token):
        word = token[0]
        is_plain = word.startswith("'") or word in _FUNCTIONS
        return word if is_plain else _WORDS.get(word) or f"look_up({word!r})"

    return eval(f"({_TOKEN.sub(translate, expression)})", {"look_up": look_up, **_FUNCTIONS})


def expand(value, contexts):
    """A YAML value with its ${{ }} filled in. One that is nothing else keeps its type."""
    if isinstance(value, dict):
        return {key: expand(each, contexts) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if (whole := _EMBEDDED.match(value)) and whole.end() == len(value):
        return evaluate(whole[1], contexts)
    return _EMBEDDED.sub(lambda each: str(evaluate(each[1], contexts)), value)


def should_run(job, contexts):
    condition = job.get("if", "true")
    # Without a status function, a job waits for all that it needs to succeed.
    results = [each["result"] for each in contexts["needs"].values()]
    may_start = "cancelled()" in condition or all(result == "success" for result in results)
    return may_start and bool(evaluate(condition, contexts))
