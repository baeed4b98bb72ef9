"""What is proven of a plan before it may be locked."""

from ..diagnostics import Diagnostic
from ..plan.model import Plan
from .leaks import check_leaks
from .purposes import check_purposes
from .relations import Relations
from .stages import check_stages


def check_plan(plan: Plan) -> list[Diagnostic]:
    found = [*check_leaks(plan), *check_purposes(plan), *check_stages(plan, Relations(plan))]
    if plan.tables:
        from .verdicts import check_verdicts  # imports z3, which running a locked plan does without

        found += check_verdicts(plan)
    return found
