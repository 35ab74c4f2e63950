"""normcheck explain"""

from normcheck._cli import options


def command(
    name: options.CaseName,
    targets: options.Targets = None,
    suite: options.Suites = None,
    seed: options.Seed = None,
    impl: options.Impls = None,
    impl_option: options.ImplOptions = None,
    device: options.Device = None,
    provider: options.Provider = None,
    python: options.Python = None,
    timeout: options.Timeout = None,
    answers_from: options.AnswersFrom = None,
    allow: options.Allow = None,
    tight: options.Tight = False,
    limit: options.Limit = None,
    no_config: options.NoConfig = False,
) -> None:
    """Show one case's allowed error at its worst element, term by term.

    With an implementation that is its worst element; without one, the element with the largest
    allowed error. The targets and the defaults are those of verify.

    Example:

        normcheck explain 'layer_norm/offset[dtype=float32,layout=NHWC,gamma+beta=null,C=19]'
    """
    flags = dict(locals())
    from normcheck._bounds.error_model import parse_model
    from normcheck._cli.one_case import choose, without_filters_or_files
    from normcheck._core.errors import NormcheckError
    from normcheck._jobs import settings as config
    from normcheck._jobs.checker import Checker
    from normcheck._jobs.explain import explain, widest_element
    from normcheck._jobs.implementations import is_self_test, make_targets
    from normcheck._jobs.selection import Query, select
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.explain import print_explanation

    settings = config.from_flags(flags)
    if not no_config:
        settings = config.with_defaults(settings)
    settings, console = without_filters_or_files(settings), make_console()
    model = parse_model(settings.allow, settings.tight)
    with select(Query.of(settings)) as selection:
        entry = choose(name, selection)
        data = entry.load()
        if is_self_test(settings):
            print_explanation(console, explain(data, model, *widest_element(data, model)), None)
            return
        for number, target in enumerate(make_targets(settings, [entry])):
            with Checker(target, model).start() as check:
                [(result, _)] = check([entry])
            if result.worst is None:
                raise NormcheckError(
                    f"{target.impl} gave nothing to compare ({result.status}: {result.reason}). "
                    "Leave out the implementation to see the bound alone."
                )
            console.line(min(number, 1))
            found = explain(data, model, result.worst.output, result.worst.index)
            print_explanation(console, found, result)
