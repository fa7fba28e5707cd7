"""The ways of running a whole model that `bench --model` compares, the simplest first."""

from typing import NamedTuple


class Way(NamedTuple):
    """A way to run a model. `code` is what a user would type, and is also what is run."""

    code: str
    training_code: str | None  # if it can train


# Passed in `options`, this setting would come too late: Dynamo has made inputs of the weights by then.
_FREEZING = "torch._inductor.config.freezing = True\n"
EAGER = "eager"
WAYS = {
    EAGER: Way("model = model", "model = model"),
    "convert": Way("model = convkit.convert(model)", "model = convkit.convert(model)"),
    "frozen": Way("model = convkit.convert(model.eval(), frozen=True, channels_last=True)", None),
    "torch.compile": Way(_FREEZING + "model = torch.compile(model.eval())", "model = torch.compile(model)"),
    "convkit backend": Way(
        _FREEZING + 'model = torch.compile(model.eval(), backend="convkit")',
        'model = torch.compile(model, backend="convkit")',
    ),
}


def codes(backward: bool) -> dict[str, str]:
    return {name: code for name, way in WAYS.items() if (code := way.training_code if backward else way.code)}
