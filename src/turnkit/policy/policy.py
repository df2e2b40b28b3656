"""The policy: a mode and three lists of rules, and how they judge a call."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Literal, NoReturn, get_args

from turnkit.core.calls import Call
from turnkit.core.errors import UsageError
from turnkit.core.value import Value
from turnkit.policy.calls import effects_of
from turnkit.policy.effects import Access, Command, Effect, Fetch, Sweep, Unclear, Unknown
from turnkit.policy.paths import below, is_secret, runs_later, swept
from turnkit.policy.rules import Rule

Mode = Literal["plan", "ask", "edit", "full"]


class Verdict(Value, frozen=True):
    action: Literal["allow", "ask", "deny"]
    reason: str
    """For the model and for people. It quotes rules, and never the call's input."""


_UNASKED = Verdict("allow", "the tool runs unasked")
_APPROVAL = Verdict("ask", "the tool needs approval")
_BY_MODE = Verdict("allow", "the mode allows it")
_SECRET = Verdict("ask", "it reaches a file that may hold secrets")
_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


class Policy:
    """Which tool calls run, which ask and which are denied. Deny beats ask, and ask beats allow."""

    __slots__ = ("_allow", "_ask", "_deny", "allow", "ask", "deny", "mode")

    mode: Mode
    allow: tuple[str, ...]
    ask: tuple[str, ...]
    deny: tuple[str, ...]
    _allow: tuple[Rule, ...]
    _ask: tuple[Rule, ...]
    _deny: tuple[Rule, ...]

    def __init__(
        self,
        mode: Mode = "ask",
        *,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        deny: Iterable[str] = (),
    ) -> None:
        if mode not in get_args(Mode):
            raise UsageError(f"mode {mode!r} is unknown: use one of {', '.join(get_args(Mode))}")
        object.__setattr__(self, "mode", mode)
        for name, texts in (("allow", allow), ("ask", ask), ("deny", deny)):
            rules = {rule.text: rule for rule in map(Rule, _listed(name, texts))}
            object.__setattr__(self, name, tuple(rules))
            object.__setattr__(self, f"_{name}", tuple(rules.values()))

    def judge(self, call: Call, workspace: str) -> Verdict:
        """What should happen to `call` in a turn whose folder is `workspace`."""
        if not (self._deny or self._ask):
            if call.standing == "trusted" or call.standing == "bookkeeping":
                return _UNASKED
            if self.mode == "full" and call.standing == "judged":
                return _BY_MODE
        return _Judgement(self, call, workspace).verdict()

    def forbids(self, call: Call, workspace: str) -> str | None:
        """Why a delegate may not make `call`, if a deny rule or `plan` mode stands in its way.

        A deny rule that only might apply counts too, as the delegate would not know to ask.
        """
        if not self._deny and self.mode != "plan":
            return None
        verdict = _Judgement(self, call, workspace, doubt="deny").verdict()
        return verdict.reason if verdict.action == "deny" else None

    def extended(
        self, allow: Iterable[str] = (), ask: Iterable[str] = (), deny: Iterable[str] = ()
    ) -> "Policy":
        """This policy with more rules."""
        return Policy(
            self.mode,
            allow=self.allow + _listed("allow", allow),
            ask=self.ask + _listed("ask", ask),
            deny=self.deny + _listed("deny", deny),
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data for `Policy(**data)`."""
        rules = {"allow": self.allow, "ask": self.ask, "deny": self.deny}
        return {"mode": self.mode} | {name: list(texts) for name, texts in rules.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.mode, self.allow, self.ask, self.deny))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.to_dict().items() if value)
        return f"Policy({fields})"

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a Policy cannot be changed: use extended()")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Policy, **self.to_dict()), ()


def _listed(name: str, rules: Iterable[str]) -> tuple[str, ...]:
    if isinstance(rules, str):
        raise UsageError(f"{name} takes a list of rules: write {name}=[{rules!r}]")
    if not isinstance(rules, Iterable):
        raise UsageError(f"{name} takes a list of rules, not {rules!r}")
    return tuple(rules)


class _Judgement:
    """One policy applied to one call."""

    def __init__(
        self, policy: Policy, call: Call, workspace: str, doubt: Literal["ask", "deny"] = "ask"
    ) -> None:
        self.policy, self.call, self.doubt = policy, call, doubt
        self.root = os.path.realpath(workspace)

    def verdict(self) -> Verdict:
        effects = effects_of(self.call, self.root)
        verdicts = (verdict for effect in effects for verdict in self._verdicts(effect))
        return max(verdicts, key=lambda v: (_STRICTNESS[v.action], v is not _BY_MODE))

    def _verdicts(self, effect: Effect, excused: bool = False) -> Iterator[Verdict]:
        """`excused` effects need no allowing, as a rule allows the command that has them."""
        yield from self._caught(effect)
        if isinstance(effect, Sweep):
            yield from self._sweep(effect)
            return
        verdict = self._uncaught(effect, excused or effect.guessed)
        yield verdict
        if isinstance(effect, Command):
            excused = effect.guessed or (verdict.action == "allow" and verdict is not _BY_MODE)
            for touched in effect.touches:
                # A rule excuses no secret, and a path that is not known may be one.
                unknown = isinstance(touched, Access) and touched.path is None
                yield from self._verdicts(touched, effect.guessed if unknown else excused)

    def _caught(self, effect: Effect) -> Iterator[Verdict]:
        for action, rules in (("deny", self.policy._deny), ("ask", self.policy._ask)):
            for rule in rules:
                catch = rule.catches(effect, self.call.name, self.root)
                if catch == "yes":
                    reason = f'the {action} rule "{rule.text}" matches'
                    yield Verdict("deny" if action == "deny" else "ask", reason)
                elif catch == "maybe" and not isinstance(effect, Sweep):
                    why = effect.why if isinstance(effect, Unknown) else "it is not spelled out"
                    reason = f'the {action} rule "{rule.text}" might match, and {why}'
                    yield Verdict(self.doubt if action == "deny" else "ask", reason)

    def _uncaught(self, effect: Effect, excused: bool) -> Verdict:
        """What the standing, the allow rules and the mode say."""
        policy, standing = self.policy, self.call.standing
        if standing in ("trusted", "bookkeeping"):
            return _UNASKED
        rules = [r for r in policy._allow if r.allows(effect, self.call.name, self.root)]
        if standing == "approval":
            if excused or any(rule.kind == "tool" for rule in rules):
                return _UNASKED
            return _APPROVAL
        if policy.mode == "full":
            return _BY_MODE
        match effect:
            case Access(path=str(path), real=str(real)):
                return self._access(effect, path, real, rules, excused)
            case _ if excused:
                return _BY_MODE
            case Unknown(why=why):
                return self._refused(f"it cannot be checked: {why}")
            case Access():
                return self._refused("its target is not spelled out")
            case Command() if None in effect.words + effect.assignments:
                return self._refused("a command has words that are known only once it runs")
            case _ if rules:
                return _allowed(rules[0])
            case Command():
                if effect.read_only:
                    return _BY_MODE
                return self._refused("a command is not known to be read-only")
        return self._refused(f'the call is of kind "{effect.kind}"')

    def _access(
        self, access: Access, path: str, real: str, rules: list[Rule], excused: bool
    ) -> Verdict:
        inside = below(self.root, real)
        names = [self._name(path), self._name(real)]
        if access.guessed and (access.kind == "edit" or not os.path.lexists(path)):
            return _BY_MODE
        editing = access.kind == "edit"
        # A broad rule such as edit(**) was not written with these files in mind.
        if any(map(is_secret, names)):
            rules = [rule for rule in rules if is_secret(rule.pattern)]
            if not rules and not (editing and self.policy.mode == "plan"):
                return _SECRET
        elif editing and any(map(runs_later, names)):
            rules = [rule for rule in rules if runs_later(rule.pattern)]
            if not rules:
                return self._refused("it edits a file that makes code run later")
        if excused:
            return _BY_MODE
        if rules:
            return _allowed(rules[0])
        if inside is None:
            return self._refused("it reaches outside the workspace")
        if editing and self.policy.mode != "edit":
            return self._refused("it edits a file")
        return _BY_MODE

    def _sweep(self, sweep: Sweep) -> Iterator[Verdict]:
        policy = self.policy
        guarded = bool(sweep.names) and policy.mode != "full"
        ruled = any(rule.kind == "read" for rule in policy._deny + policy._ask)
        if not (guarded or ruled):
            return
        try:
            for file in swept(sweep):
                yield from self._caught(file)
                if guarded and is_secret(self._name(file.path or "")):
                    yield self._uncaught(file, excused=True)
        except Unclear as unclear:
            unknown = Unknown("read", why=str(unclear))
            yield from self._caught(unknown)
            # A search of `*.py` in a huge tree is too unlikely to reach a secret to stop for it.
            if sweep.follows_links or any(is_secret(n) or n[-1] in "*?" for n in sweep.names):
                yield self._uncaught(unknown, excused=False)

    def _name(self, path: str) -> str:
        """The path without the workspace's own folders, which may be called anything."""
        inside = below(self.root, path)
        return path if inside is None else inside

    def _refused(self, why: str) -> Verdict:
        if self.policy.mode == "plan":
            return Verdict("deny", f"plan mode only reads the workspace, and {why}")
        return Verdict("ask", f"no rule allows it, and {why}")


def _allowed(rule: Rule) -> Verdict:
    return Verdict("allow", f'the allow rule "{rule.text}" matches')


def suggest_rule(call: Call, workspace: str) -> str | None:
    """The narrow rule that would let `call` run unasked, if a single rule can."""
    judgement = _Judgement(Policy(), call, workspace)
    rules = {
        _rule_for(effect, call, judgement.root)
        for effect in effects_of(call, judgement.root)
        if any(verdict.action != "allow" for verdict in judgement._verdicts(effect))
    }
    if len(rules) != 1 or (rule := rules.pop()) is None:
        return None
    try:
        policy = Policy(allow=[rule])
    except UsageError:
        return None
    return rule if policy.judge(call, workspace).action == "allow" else None


def _rule_for(effect: Effect, call: Call, root: str) -> str | None:
    match effect:
        case _ if call.standing == "approval" or type(effect) is Effect:
            return None if "*" in call.name else f"tool({call.name})"
        case Command():
            line = shlex.join(word or "" for word in effect.assignments + effect.words)
            return None if "*" in line else f"shell({line})"
        case Access(real=str(real)) if real != "/":
            inside = below(root, real)
            path = re.sub(r"[*?[\]{}\\]|^~", r"\\\g<0>", real if inside is None else inside or ".")
            return f"{effect.kind}({path})"
        case Fetch(host=str(host)):
            return f"fetch({host})"
    return None
