"""normcheck explain"""

from dataclasses import replace

from normcheck._cli import options
from normcheck._jobs.settings import CASES, ERROR_MODEL, KERNEL, REQUEST, Settings


@options.takes(CASES, KERNEL, REQUEST, ERROR_MODEL, "no_config", but=("in_process", "repeat"))
def command(flags: Settings, name: options.CaseName) -> None:
    """Show one case's allowed error at its worst element, term by term.

    With an implementation that is its worst element; without one, the element with the largest
    allowed error. The targets and the defaults are those of verify.

    Example:

        normcheck explain 'layer_norm/offset[dtype=float32,layout=NHWC,gamma+beta=null,C=19]'
    """
    from normcheck._bounds.error_model import parse_model
    from normcheck._cli.one_case import choose, one_case_settings
    from normcheck._core.errors import NormcheckError
    from normcheck._jobs.checker import Checker
    from normcheck._jobs.explain import explain, widest_element
    from normcheck._jobs.implementations import is_self_test, make_targets
    from normcheck._jobs.selection import select
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.explain import print_explanation

    settings, console = one_case_settings(flags), make_console()
    model = parse_model(settings.allow, settings.tight, settings.assume)
    with select(settings) as selection:
        entry = choose(name, selection)
        data = entry.load()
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
