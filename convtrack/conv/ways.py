"""The ways of running a whole model that `bench --model` compares, the simplest first."""

from typing import NamedTuple


class Way(NamedTuple):
    """`code` is what a user would type, and is also what is run."""

    code: str
    training_code: str | None  # if it can train


EAGER = "eager"
WAYS = {
    EAGER: Way("model", "model"),
    "convert": Way("convkit.convert(model)", "convkit.convert(model)"),
    "frozen": Way("convkit.convert(model.eval(), frozen=True, channels_last=True)", None),
    "torch.compile": Way('torch.compile(model.eval(), options={"freezing": True})', "torch.compile(model)"),
    "convkit backend": Way(
        'torch.compile(model.eval(), backend="convkit", options={"freezing": True})',
        'torch.compile(model, backend="convkit")',
    ),
}


def codes(backward: bool) -> dict[str, str]:
    return {name: code for name, way in WAYS.items() if (code := way.training_code if backward else way.code)}
