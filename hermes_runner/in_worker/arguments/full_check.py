"""Validation by jsonschema, which has the last word on every verdict and words every error."""

import functools
import itertools
import json
from typing import Any

import jsonschema
import referencing.exceptions
import referencing.jsonschema
from jsonschema.exceptions import SchemaError, ValidationError, best_match
from jsonschema_specifications import REGISTRY as METASCHEMAS

from hermes_runner.in_worker.arguments import coercion, error_tree, keywords, numbers, patterns
from hermes_runner.schemas import drafts

_ERRORS_SHOWN = 5
_LONGEST_VALUE = 80
_LONGEST_PATH = 200


class FullCheck:
    def __init__(self, schema: Any) -> None:
        named = _named_draft(schema)
        self._schema = schema if named else _upgraded(schema)
        self._draft: Any = named or jsonschema.Draft202012Validator

    def flaw(self) -> str:
        """Why the schema itself can't be used, if it can't."""
        if not isinstance(self._schema, dict | bool):
            return "parameters must be a JSON Schema object"
        try:
            self._draft.check_schema(self._schema, format_checker=_format_checker(self._draft))
            self._follow_references()
        except SchemaError as error:
            cause = best_match(error.context) if error.context else error
            return f"at parameters{cause.json_path.removeprefix('$')}, {_short_message(cause)}"
        except referencing.exceptions.Unresolvable as error:
            return f"its $ref to {error.ref!r} leads nowhere, and nothing is ever fetched"
        except RecursionError:
            return "it nests too deeply"
        return ""

    def _resource(self, schema: Any) -> referencing.Resource[Any]:
        draft = referencing.jsonschema.specification_with(self._draft.ID_OF(self._draft.META_SCHEMA) or "")
        return draft.create_resource(schema)

    def _follow_references(self) -> None:
        root = self._resource(self._schema)
        pending = [(root, METASCHEMAS.resolver_with_root(root))]
        while pending:
            resource, resolver = pending.pop()
            if isinstance(resource.contents, dict) and isinstance(target := resource.contents.get("$ref"), str):
                resolver.lookup(target)
            pending += ((inner, resolver.in_subresource(inner)) for inner in resource.subresources())

    @functools.cached_property
    def _prepared(self) -> referencing.Resource[Any]:
        """A copy of the schema for our validator classes."""
        root = self._resource(json.loads(json.dumps(self._schema)))
        pending = [root]
        while pending:
            resource = pending.pop()
            schema = resource.contents
            if not isinstance(schema, dict) or jsonschema.validators.validator_for(schema, self._draft) != self._draft:
                continue
            schema.pop("$schema", None)  # With this key, jsonschema would switch back to its own class.
            if isinstance(schema.get("enum"), list):
                schema["enum"] = keywords.Choices(schema["enum"])
            pending += resource.subresources()
        return root

    def _validator_of(self, kind: Any) -> Any:
        # Given a registry, jsonschema fetches nothing.
        # It is crawled first, or a $dynamicRef can't find its way back out through a nested $id.
        root = self._prepared
        return kind(root.contents, registry=METASCHEMAS.with_resource(root.id() or "", root).crawl())

    @functools.cached_property
    def _validator(self) -> Any:
        return self._validator_of(keywords.extend(self._draft, _has_dynamic_references(self._prepared)))

    @functools.cached_property
    def _number_validator(self) -> Any:
        kind: Any = type(self._validator)
        return self._validator_of(numbers.extend(kind))

    def judge(self, arguments: dict[str, Any], coerce: bool) -> tuple[dict[str, Any], str]:
        """Returns the arguments, repaired if need be, and what is still wrong with them. It may change those given."""
        find_errors = functools.partial(error_tree.find, self._validator)
        try:
            errors = find_errors(arguments, 1)
            if errors:
                if coerce:
                    arguments = coercion.repair(arguments, find_errors)
                errors = find_errors(arguments, _ERRORS_SHOWN)
            if not errors and (paths := list(numbers.unsettled(arguments))):
                inexact = numbers.settle(arguments, paths, self._number_validator)
                errors = list(itertools.islice(inexact, _ERRORS_SHOWN))
                if not errors and any(isinstance(error_tree.at(arguments, path), str) for path in paths):
                    errors = find_errors(arguments, _ERRORS_SHOWN)  # another part of the schema may refuse text
        except RecursionError:
            return (
                arguments,
                "they can't be checked, as the schema refers to itself without end or they nest too deeply",
            )
        except patterns.PatternError as error:  # draft 4's metaschema doesn't look at patternProperties' keys
            return arguments, f"they can't be checked, as the schema's {str(error)[:_LONGEST_VALUE]!r} is not a regex"
        except (referencing.exceptions.Unresolvable, referencing.exceptions.NoSuchResource, OverflowError) as error:
            return arguments, f"they can't be checked against the schema ({type(error).__name__})"
        return arguments, "; ".join(_describe(error_tree.likeliest_cause(error)) for error in errors)


def _has_dynamic_references(root: referencing.Resource[Any]) -> bool:
    """Whether a reference's target may depend on the way to it. That takes a second resource, such as a metaschema."""
    resources = [root]
    for resource in resources:
        resources += resource.subresources()
    schemas = [resource.contents for resource in resources if isinstance(resource.contents, dict)]
    if any("json-schema.org" in str(schema.get(keyword)) for schema in schemas for keyword in error_tree.REFERENCES):
        return True
    is_dynamic = any("$dynamicRef" in schema or "$recursiveRef" in schema for schema in schemas)
    return is_dynamic and any("$id" in schema for schema in schemas[1:])


def _named_draft(schema: Any) -> Any:
    if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
        unknown: Any = None
        return jsonschema.validators.validator_for(schema, unknown)
    return None


def _upgraded(schema: Any) -> Any:
    """Switching to an older draft instead would silently drop the newer keywords, which real schemas mix in."""
    if not any(map(drafts.is_outdated, drafts.subschemas(schema, other_drafts=False))):
        return schema
    copy = json.loads(json.dumps(schema))
    drafts.upgrade(list(drafts.subschemas(copy, other_drafts=False)))
    return copy


@functools.cache
def _format_checker(draft: Any) -> jsonschema.FormatChecker:
    checker = jsonschema.FormatChecker(())
    checker.checkers.update(draft.FORMAT_CHECKER.checkers)
    checker.checks("regex")(lambda value: not isinstance(value, str) or patterns.is_valid(value))
    return checker


def _describe(error: ValidationError) -> str:
    path = error.json_path
    if len(path) > _LONGEST_PATH:  # Otherwise cutting the whole message to length would lose the cause.
        path = "$…" + path[-_LONGEST_PATH:]
    return f"at {path}, {_short_message(error)} (rule: {error.validator or 'false'})"


def _short_message(error: ValidationError | SchemaError) -> str:
    """jsonschema opens with the whole value, which can be megabytes."""
    value = repr(error.instance)
    return (
        error.message.replace(value, value[:_LONGEST_VALUE] + "…") if len(value) > _LONGEST_VALUE else error.message
    )[:400]
