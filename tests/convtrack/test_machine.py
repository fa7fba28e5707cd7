from convbench.tracking.extension import EXTENSION
from convtrack import machine


def test_two_generations_that_a_hypervisor_names_alike_are_two_machines(monkeypatch):
    monkeypatch.delenv("CONVKIT_MACHINE", raising=False)
    monkeypatch.setattr(machine, "cpu", lambda: "Intel(R) Xeon(R) Processor @ 2.00GHz f6m85")
    assert machine.describe.__wrapped__(EXTENSION)["machine"].startswith("intel-xeon-f6m85-")
