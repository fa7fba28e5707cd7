"""What a user waits for before the first result. Each sample is a new interpreter, so these run on request."""

import os
import shutil

import torch

from convbench.workloads.catalog import unless_included


class _OnRequest:
    version = "1"
    rounds = 1
    warmup_time = 0
    skip_reason = unless_included("startup")

    def setup(self, *params: str) -> None:
        if self.skip_reason:
            raise NotImplementedError(self.skip_reason)


class Import(_OnRequest):
    repeat = 5

    def timeraw_import(self) -> tuple[str, str]:
        """`import convkit`, once torch is there."""
        return "import convkit", "import torch"


class FirstCall(_OnRequest):
    params = ("cpu", "cuda")
    param_names = ("device",)
    repeat = 3
    timeout = 300

    def uses(self, device: str) -> str:
        return "gpu" if device == "cuda" else "core"

    def setup(self, *params: str) -> None:
        super().setup()
        if params == ("cuda",) and not torch.cuda.device_count():
            raise NotImplementedError("there is no GPU")

    def timeraw_first_call(self, device: str) -> tuple[str, str]:
        """A 3×3 layer with empty compile caches: through Triton on a GPU, and through `auto` on the CPU."""
        shutil.rmtree(cache := os.path.abspath("cache"), ignore_errors=True)
        dtype, backend = ("float16", "triton") if device == "cuda" else ("float32", "auto")
        setup = f"""
            import os
            os.environ["TRITON_CACHE_DIR"] = os.environ["CONVKIT_CACHE_DIR"] = {cache!a}
            import torch, convkit
            x = torch.randn(8, 64, 56, 56, device="{device}", dtype=torch.{dtype})
            weight = torch.randn(64, 64, 3, 3, device="{device}", dtype=torch.{dtype})
            x.flatten()[0].item()
        """
        return f"convkit.conv2d(x, weight, padding=1, backend='{backend}').flatten()[0].item()", setup
