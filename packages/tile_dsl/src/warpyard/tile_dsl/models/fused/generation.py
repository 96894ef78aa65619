"""The `generate` of an optimised model: that of transformers, with each step started as soon as its token is chosen.

Between two steps the loop waits for the GPU, and then takes about 0.5 ms to prepare and launch the next. Stopping
criteria get the new token before that wait, so one of ours launches the step, and never stops anything.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import StoppingCriteria, StoppingCriteriaList

from .forward import FusedForward
from .leases import Lease


class _RunAhead(StoppingCriteria):
    def __init__(self, forward: FusedForward) -> None:
        self.forward = forward
        self.lease: Lease | None = None
        """It keeps the slot from other threads until the last step has been waited for."""
        self._never: Tensor | None = None

    def __call__(self, input_ids: Tensor, scores: Any, **options: Any) -> Any:
        lease = self.forward.take_last_lease()
        if lease is not None and lease.is_running and input_ids.shape == (lease.slot.batch, lease.length + 1):
            self.lease = lease
            lease.slot.run_ahead(input_ids[:, -1:])
        if self._never is None or len(self._never) != len(input_ids):
            self._never = torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)
        return self._never


class FusedGenerate:
    def __init__(self, forward: FusedForward) -> None:
        self.forward = forward

    @property
    def __wrapped__(self) -> Any:
        return type(self.forward.model).generate.__get__(self.forward.model)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if len(arguments) > 3 or options.get("custom_generate") or options.get("cache_implementation"):
            return self.__wrapped__(*arguments, **options)
        ahead = _RunAhead(self.forward)
        options["stopping_criteria"] = StoppingCriteriaList([ahead, *(options.get("stopping_criteria") or ())])
        try:
            return self.__wrapped__(*arguments, **options)
        finally:
            if ahead.lease is not None and ahead.lease.is_running:
                ahead.lease.slot.drop_step_ahead()  # The caller may now free or change what that step reads.
            ahead.lease = None
