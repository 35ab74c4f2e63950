"""normcheck explain"""

from dataclasses import replace

from normcheck._cli import options
from normcheck._jobs.settings import Settings


@options.takes(*options.ONE_CASE)
def command(flags: Settings, name: options.CaseName = None) -> None:
    """Show one case's allowed error at its worst element, term by term.

    With an implementation that is its worst element; without one, the element with the largest
    allowed error. The targets and the defaults are those of verify.

    Example:

        normcheck explain 'layer_norm/offset[dtype=float32,layout=NHWC,gamma+beta=null,C=19]'
    """
    from normcheck._cli.one_case import choose, one_case
    from normcheck._core.errors import NormcheckError
    from normcheck._jobs.checker import Checker
    from normcheck._jobs.explain import explain, widest_element
    from normcheck._jobs.implementations import is_self_test, make_targets
    from normcheck._jobs.selection import select
    from normcheck._jobs.verification import error_model
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.explain import print_explanation

    name, settings = one_case(flags, name)
    console = make_console()
    with select(settings) as selection:
        entry = choose(name, selection)
        data, model = entry.load(), error_model(settings, selection).for_case(entry.case)
        if is_self_test(settings):
            print_explanation(console, explain(data, model, *widest_element(data, model)), None)
            return
        for number, target in enumerate(make_targets(settings, [entry])):
            with Checker(model, on_slow=settings.on_slow).start(target) as check:
                [(result, _)] = check([entry])
            if result.worst is None:
                raise NormcheckError(
                    f"{target.impl} gave nothing to compare ({result.status}: {result.reason}). "
                    "Leave out the implementation to see the bound alone."
                )
            if number > 0:
                console.line()
            found = explain(
                replace(data, case=result.case), model, result.worst.output, result.worst.index
            )
            print_explanation(console, found, result)
