"""Words a sandbox's fault for the model that made the call, with a hint for its operator."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hermes_runner.config.settings import Settings
from hermes_runner.config.values import show_duration, show_limit, show_size
from hermes_runner.errors import program
from hermes_runner.hints import grant_hints, proxy_hints
from hermes_runner.hints.grant_hints import GrantHints
from hermes_runner.results.outcome import ErrorType, Failure, Outcome, dumps
from hermes_sandbox.faults import Action, Cause, Denial, Fault, FaultError
from hermes_sandbox.parent import blame
from hermes_sandbox.policy import Limits, Policy
from hermes_sandbox.protection import tables

# The error, the key in hermes.toml, and what the tool did.
_LIMITS = {
    Cause.TIMEOUT: (ErrorType.TIMEOUT, "timeout", "ran past its {} timeout"),
    Cause.CPU: (ErrorType.CPU_LIMIT, "cpu", "used more than its {} of CPU time"),
    Cause.MEMORY: (ErrorType.MEMORY_LIMIT, "memory", "needed more than its {} of memory"),
    Cause.OUTPUT: (ErrorType.OUTPUT_LIMIT, "output", "finished, but its result is over the {} output limit"),
    Cause.DISK: (ErrorType.DISK_LIMIT, "disk", "needed more than its {} of disk"),
    Cause.PROCESSES: (ErrorType.PROCESS_LIMIT, "processes", "needed more than its {} processes and threads"),
    Cause.OPEN_FILES: (ErrorType.EXCEPTION, "open_files", "had too many open files, as its limit is {}"),
}
_REJECTIONS = {
    "invalid_arguments": "{} was given invalid arguments: {}",
    "unavailable": "{} is unavailable: {}",
    "bad_result": "{} ran, but {}",
    "load_failed": "{} can't be used: {}",
}
_BEST_EFFORT = (
    'To run with only the protections that are here, set confinement = "best-effort" under [runner] in hermes.toml.'
)
_UNSEEN_REFUSAL = re.compile(
    r"permission denied|operation not permitted|\bEACCES\b|\bEPERM\b|unable to open|cannot open|can't open",
    re.IGNORECASE,
)
_CLONED = "Clone succeeded, but checkout failed"
_NOT_CHECKED_OUT = "unable to unlink"  # git says this, and may still exit with status 0.
_SPARSE_CHECKOUT = (
    "To check out all but the protected files, which commits then leave as they are, run this in the clone: "
    f'git sparse-checkout set --no-cone --stdin < "$TMPDIR/{tables.UNPROTECTED}" && git checkout --force'
)
_LAST_WORDS = 4000
_NO_MODULE = re.compile(r"No module named '?(\w+)")
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_RUNNER_FRAME = re.compile(
    r'^  File "[^"\n]*(/hermes_sandbox/|/hermes_runner/|<frozen importlib)[^\n]*\n'
    r'(  File "<string>", line 1 in <module>\n)?',
    re.MULTILINE,
)


@dataclass(frozen=True)
class ErrorMessages:
    """Words the errors of one sandbox."""

    sandbox: str
    shown: str  # its file, as the user knows it
    path: str
    policy: Policy
    settings: Settings
    grant_hints: grant_hints.GrantHints
    isolated: bool = True
    session: str | None = None  # the session that owns these workers

    def failure(self, fault: Fault, tool: str, limits: Limits) -> Failure:
        if fault.loading:
            reason, hint = self.load_trouble(fault, tool)
            kind = ErrorType.DISK_LIMIT if fault.cause is Cause.DISK else ErrorType.LOAD_FAILED
            message = f"{tool} can't be used, because {reason}"
        elif fault.interrupted:
            _, reason, hint = self._explain(fault, "one of them", self.policy.limits, None)
            kind = ErrorType.INTERRUPTED
            message = f"{tool} was interrupted, and may have run. Its worker had several calls, and {reason}"
        else:
            kind, message, hint = self._explain(fault, tool, limits, tool)
        if not fault.loading:
            hint = self._with_what_server_met(fault, hint)
        if fault.lost_state and self.policy.server:
            message = f"{message.rstrip('.')}. Its server was ended, so its state is lost, but for what it had saved."
        elif fault.lost_state:
            message = f"{message.rstrip('.')}. Its worker was ended, so what it kept in memory is lost."
        return Failure(kind, message, hint, fault.trace, strip_runner_frames(fault.output))

    def with_command_hint(self, outcome: Outcome, denials: Sequence[Denial]) -> Outcome:
        """A shell command that fails is no failed call, so its hint goes into the result."""
        try:
            fields = json.loads(outcome.result)
            words = fields["output"][-_LAST_WORDS:] if self.isolated else ""
            if fields["exit_code"]:
                hint = words and (self.grant_hints.for_words(words) or self._refusal_behind(words, denials))
            else:
                hint = self._refusal_behind(words, denials) if _NOT_CHECKED_OUT in words else ""
        except (ValueError, TypeError, KeyError):  # The result is the worker's word.
            return outcome
        return outcome._replace(result=dumps({"hint": hint, **fields})) if hint else outcome

    def _refusal_behind(self, words: str, denials: Sequence[Denial]) -> str:
        culprit = blame.behind_words(denials, words)
        if culprit is None:
            return ""
        culprit = culprit.masked(self.policy.secrets)
        is_protected = culprit.action in (Action.SECRET, Action.PROTECTED)
        advice = _SPARSE_CHECKOUT if is_protected and _CLONED in words else self.grant_hints.for_denial(culprit)
        if is_protected and _NOT_CHECKED_OUT in words:
            advice = f"git has left its old content there, so keep it out of your commits. {advice}"
        return f"The sandbox doesn't allow it to {grant_hints.attempt(culprit)}. {advice}"

    def with_server_hint(self, outcome: Outcome, denials: Sequence[Denial], tool: str) -> Outcome:
        """For a server's own error. Raises FaultError if that names a refusal, unless the answer is to pass whole."""
        from hermes_runner.hints import server_errors

        words, secrets = outcome.own_error or "", self.policy.secrets
        culprit = blame.behind_servers_words(denials, server_errors.headline(words))
        if culprit is None:
            return outcome._replace(hint=self._for_server(words, [denial.masked(secrets) for denial in denials]))
        fault = Fault(Cause.DENIED, f"answered: {words}", culprit=culprit).masked(secrets)
        if not outcome.answer:
            raise FaultError(fault)
        failure = self.failure(fault, tool, self.policy.limits)
        attempt = grant_hints.attempt(culprit.masked(secrets))
        return outcome._replace(
            failure=failure, hint=f"It tried to {attempt}, which its sandbox doesn't allow. {failure.hint}"
        )

    def queue_advice(self, is_capped: bool) -> str:
        """Say what to change when a sandbox's calls wait long for a worker."""
        section = grant_hints.table("sandbox", self.sandbox)
        if is_capped:
            return f"Raise max_workers under [runner] in {self.grant_hints.file}."
        if self.policy.fresh:
            return f"Raise workers under {section} in {self.grant_hints.file}."
        return f"Raise concurrency under {section} in {self.grant_hints.file}, or workers if its calls keep a CPU busy."

    def load_trouble(self, fault: Fault, tool: str | None = None) -> tuple[str, str]:
        """Why the file didn't load, with the line, and a hint."""
        _, message, hint = self._explain(fault, "it", self.policy.limits, None)
        if fault.cause is Cause.RAISED:
            hint = self._exception_hint(fault, tool)
        if fault.cause is Cause.TIMEOUT:
            message = f"it ran past its {show_duration(self.policy.limits.load_timeout)} load_timeout"
            hint = self._limit_hint("load_timeout", None)
        hint = self._with_what_server_met(fault, hint)
        if fault.cause is Cause.CRASHED and self.policy.one_program:
            message = f"it {fault.detail}{_last_words(fault.output)}"
            if missing := _NO_MODULE.search(message):
                hint = self.grant_hints.for_module(missing[1]) or hint
        # A traceback ends at the innermost frame, and a stack dump starts there.
        frames = [*reversed(_FRAME.findall(fault.trace)), *_FRAME.findall(fault.output)]
        file, line = next((frame for frame in frames if frame[0].startswith(self.path)), (self.path, ""))
        place = self.shown + file.removeprefix(self.path) + (f":{line}" if line else "")
        return f"{place} did not load: {message}", hint

    def _with_what_server_met(self, fault: Fault, hint: str) -> str:
        """A server that dies or hangs raises nothing, so there is only what it printed and what the keeper saw."""
        if not self.policy.one_program or fault.cause not in (Cause.CRASHED, Cause.TIMEOUT):
            return hint
        return self._for_server(fault.output[-_LAST_WORDS:], fault.denials, hint)

    def _for_server(self, words: str, denials: Sequence[Denial], usual: str = "") -> str:
        from hermes_runner.hints import server_errors

        if not self.isolated:
            return usual
        met = server_errors.limits_met(words, denials, self.policy.limits)
        hints = [*(f"{sentence} {self._limit_hint(key, None)}" for key, sentence in met), usual]
        if listed := server_errors.refusals(denials, str(self.settings.project)):
            hints += [listed, f"If it needs one, `{program()} tools learn --sandbox {self.sandbox}` offers the grant."]
        return " ".join(filter(None, hints))

    def _explain(self, fault: Fault, subject: str, limits: Limits, tool: str | None) -> tuple[ErrorType, str, str]:
        match fault.cause:
            case cause if cause in _LIMITS:
                return self._over_limit(fault, subject, limits, tool)
            case Cause.RAISED:
                return ErrorType.EXCEPTION, f"{subject} raised {fault.detail}", self._exception_hint(fault, tool)
            case Cause.DENIED if fault.culprit:
                denial = fault.culprit
                message = f"{subject} tried to {grant_hints.attempt(denial)}, which its sandbox doesn't allow"
                message += _own_words(fault)
                return ErrorType.DENIED, message, self.grant_hints.for_denial(denial)
            case Cause.REJECTED if fault.rejection in _REJECTIONS:
                return ErrorType(fault.rejection), _REJECTIONS[fault.rejection].format(subject, fault.detail), ""
            case Cause.CRASHED:
                message = f"{subject} crashed: its worker {fault.detail}"
                return ErrorType.CRASHED, message, f"`{program()} runner logs {self.sandbox}` shows what it printed."
            case Cause.UNMEASURABLE:
                message = f"{subject} was stopped, because its use of its limits can't be measured: {fault.detail}"
                return ErrorType.CRASHED, message, f"Run `{program()} runner doctor`."
            case Cause.BUSY:
                waited = fault.detail or f"no worker came free in {show_duration(self.settings.runner.queue_timeout)}"
                section = grant_hints.table("sandbox", self.sandbox)
                hint = f"Set concurrency or workers under {section}, or queue_timeout under [runner]."
                return ErrorType.BUSY, f"{subject} was not run: {waited}. Try again later.", hint
            case Cause.CANCELLED:
                return ErrorType.CANCELLED, f"{subject} was cancelled, because the runner is closed", ""
            case Cause.UNENFORCEABLE:
                failure = unenforceable(f"{subject} was not run", fault)
                return failure.type, failure.message, failure.hint
            case Cause.NO_START:
                return ErrorType.UNAVAILABLE, f"{subject} was not run: no worker could start: {fault.detail}", ""
        reason = fault.detail if fault.cause is Cause.PROTOCOL else "it sent a failure that makes no sense"
        return ErrorType.PROTOCOL, f"{subject} broke the protocol between worker and runner: {reason}", ""

    def _over_limit(self, fault: Fault, subject: str, limits: Limits, tool: str | None) -> tuple[ErrorType, str, str]:
        kind, key, deed = _LIMITS[fault.cause]
        message = f"{subject} {deed.format(show_limit(key, getattr(limits, key)))}"
        hint = self._limit_hint(key, tool if key in ("timeout", "cpu", "output") else None)
        if fault.cause is Cause.OUTPUT:
            size = f" It was {show_size(int(fault.detail))}." if re.fullmatch("[0-9]{1,15}", fault.detail) else ""
            message += f".{size} Ask for less at a time."
        else:
            message += _own_words(fault)
        if fault.cause is Cause.DISK and self.policy.home:
            home = fault.home or self.policy.home
            hint += f" Its home, {home}, counts too, and it won't start while that is over the limit."
        if fault.cause is Cause.DISK and self.policy.own_workspace:
            hint += " So does this session's workspace, whose files the host can empty with write_file."
        return kind, message, hint

    def _limit_hint(self, key: str, tool: str | None) -> str:
        if key in self.settings.overrides:
            return f"Raise --{key.replace('_', '-')}, or {key}= in Python, which overrides {self.grant_hints.file}."
        section = grant_hints.table("tool", tool) if tool else grant_hints.table("sandbox", self.sandbox)
        return f"Set {key} under {section} in {self.grant_hints.file}."

    def _exception_hint(self, fault: Fault, tool: str | None) -> str:
        if re.fullmatch(r"[\w.]+", fault.missing_module):
            has_header = "import" not in self.settings.sandboxes.get(self.sandbox, {})
            return for_missing(fault.missing_module, self.grant_hints, has_header)
        if self.isolated and (hint := self.grant_hints.for_words(fault.words)):
            return hint
        variables = [denial for denial in fault.denials if denial.action is Action.VARIABLE]
        for denial in reversed(variables):  # the likeliest is last
            if self.grant_hints.is_withheld(denial.target):
                return self.grant_hints.for_denial(denial)
        if _UNSEEN_REFUSAL.search(fault.words) and self.isolated:
            chosen = f"--sandbox {self.sandbox}" if self.grant_hints.is_adopted else f"{tool or 'TOOL'} --args JSON"
            return (
                "If the sandbox refused a C library or a child program something, "
                f"`{program()} tools learn {chosen}` shows what, and offers the grant."
            )
        return proxy_hints.for_failure(fault.detail, self.policy, self.settings) if self.isolated else ""


def _own_words(fault: Fault) -> str:
    """The tool's own message, which is kept whatever is blamed."""
    if not fault.detail:
        return ""
    return f". It raised {fault.detail}" if fault.trace else f". Its worker {fault.detail}"


def _last_words(output: str) -> str:
    """Node ends its report of an error with a stack and its version, so the last line isn't always the reason."""
    lines = [line.strip() for line in strip_runner_frames(output).splitlines() if line.strip()]
    reasons = [line for line in lines if re.match(r"\w*Error\b", line)] or lines
    return f", after it printed: {reasons[-1][:300]}" if reasons else ""


def unenforceable(consequence: str, fault: Fault) -> Failure:
    hint = f"Run `{program()} runner doctor`. {_BEST_EFFORT}"
    return Failure(ErrorType.UNAVAILABLE, f"{consequence}, because a sandbox needs {fault.detail}", hint)


def strip_runner_frames(output: str) -> str:
    """A stack dump goes on below the tool's frames, into those that forked the worker."""
    return _RUNNER_FRAME.sub("", output)


# The top-level modules of Hermes Agent 0.19, besides those that start with `hermes_`.
_HERMES_AGENTS = {
    "acp_adapter", "agent", "batch_runner", "cli", "cron", "gateway", "mcp_serve", "model_tools", "plugins",
    "providers", "run_agent", "tools", "toolset_distributions", "toolsets", "trajectory_compressor", "tui_gateway",
    "utils",
}  # fmt: skip


def for_missing(name: str, grant_hints: GrantHints, has_header: bool) -> str:
    """`name` may be dotted. `has_header` says whether the source is a file that can declare its packages."""
    top = name.partition(".")[0]
    if top == "tools":
        return "Of tools, a tool can import only tools.registry, tools.interrupt and the files in its tools folders."
    if top == "plugins":
        return "Of plugins, a plugin can import only its own folder, plugins.plugin_storage and plugins.plugin_utils."
    if top.startswith("hermes_plugin_") and top != name:
        return f"The plugin has no module {name.partition('.')[2]} of its own."
    own_code = grant_hints.for_module(top)
    if own_code:
        return own_code
    if top in _HERMES_AGENTS or top.startswith("hermes_"):
        return (
            f"{top} is named like one of Hermes Agent's own modules, which a tool has only if hermes-agent is in the "
            "project's .venv. A package that is named after the module may be a stranger's."
        )
    install = f"Install the package that provides {top} in the project's .venv"
    if not has_header:
        return f"{install}."
    return f"{install}, or list it in the file's PEP 723 header and run `{program()} tools sync`."
