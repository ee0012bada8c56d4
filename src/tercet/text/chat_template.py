"""A pretrained model's own way of writing a conversation down: a Jinja template, run in Jinja's sandbox."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import tokenizers
from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import normalizers

from tercet.errors import InputError
from tercet.text.huggingface import HuggingFaceTokenizer

_GUARD = "\ufdd0\ufdd1\ufdd0"  # Noncharacters, which Unicode keeps for a program's own use.


class ChatTemplate:
    """Only the template's own markers become special tokens.

    A message that spells one gets a guard inside it. The tokenizer looks for special tokens first, and takes the guards
    out afterwards, so the whole text is cut just as `transformers` cuts it.
    """

    def __init__(self, tokenizer: HuggingFaceTokenizer, source: str) -> None:
        self._variables = tokenizer.conventions.spellings
        self._backend = backend = tokenizers.Tokenizer.from_str(tokenizer.backend.to_str())
        specials = [token for token in backend.get_added_tokens_decoder().values() if token.special]
        backend.add_special_tokens([_before_normalising(token) for token in specials if token.normalized])
        backend.normalizer = normalizers.Sequence(
            [normalizers.Replace(_GUARD, ""), *filter(None, [backend.normalizer])]
        )
        self._marker_start = re.compile(first_of_any([token.content for token in specials]), re.DOTALL)

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        sandbox.globals |= {"raise_exception": _raise, "strftime_now": lambda form: datetime.now().strftime(form)}
        try:
            self._template = sandbox.from_string(source)
        except TemplateError as error:
            raise InputError(f"The model's chat template cannot be read ({error}). Mend chat_template.jinja.") from None

    def encode(self, messages: Sequence[Mapping[str, str]], add_generation_prompt: bool) -> list[int]:
        guarded = [
            {**message, "content": self._marker_start.sub(rf"\g<0>{_GUARD}", message["content"])}
            for message in messages
        ]
        given = {"messages": guarded, "add_generation_prompt": add_generation_prompt, "tools": None, "documents": None}
        try:
            text = self._template.render(self._variables | given)
        except Exception as error:  # A template is a program, and may raise anything.
            roles = ", ".join(message["role"] for message in messages[:6]) or "none"
            raise InputError(
                f"The model's chat template refuses a conversation with the turns {roles} ({error}). Change its turns."
            ) from None
        return self._backend.encode(text, add_special_tokens=False).ids


def first_of_any(markers: Sequence[str]) -> str:
    """A pattern for the first character of any of the markers."""
    return f"(?={'|'.join(map(re.escape, markers))})."


class _GenerationTag(Extension):
    """`{% generation %}` marks the replies. They are found without it, so it only passes its body on."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _before_normalising(token: Any) -> Any:
    return tokenizers.AddedToken(token.content, lstrip=token.lstrip, rstrip=token.rstrip, normalized=False)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)
