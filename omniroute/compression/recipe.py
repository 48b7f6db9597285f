"""What is done to each kind of text. The same text and recipe always give the same bytes."""

import logging
from typing import Any, NamedTuple

from attrs import frozen

from omniroute.compression import caveman, tree
from omniroute.compression.options import Mode, Step, Values
from omniroute.compression.rtk import engine as rtk
from omniroute.compression.rtk.custom import CustomFilter

logger = logging.getLogger(__name__)

LEAST_SAVED_CHARS = 20
NO_REST = "For the rest, take a snapshot of one part of the page, or close or scroll past what you do not need."
_STEPS: dict[Mode, tuple[Step, ...]] = {
    "off": (),
    "lite": (Step("rtk", "minimal"), Step("caveman", "lite")),
    "standard": (Step("caveman"),),
    "rtk": (Step("rtk"),),
    "aggressive": (Step("rtk", "aggressive"), Step("caveman", "full")),
    "ultra": (Step("rtk", "aggressive"), Step("caveman", "ultra")),
}


class Shortened(NamedTuple):
    text: str
    engine: str | None = None
    """The one that changed it."""
    failed: bool = False


@frozen(eq=False)
class Recipe:
    mode: Mode
    steps: tuple[Step, ...]
    values: Values
    filters: tuple[CustomFilter, ...] = ()
    pipeline_id: str = ""
    terse: caveman.Intensity | None = None
    """How tersely the model is asked to reply."""

    @classmethod
    def of_mode(cls, mode: Mode, values: Values | None = None, filters: tuple[CustomFilter, ...] = ()) -> "Recipe":
        values = values or Values()
        output = values.caveman_output_mode
        return cls(
            mode,
            _STEPS.get(mode, values.stacked_pipeline),
            values,
            filters,
            terse=output.intensity if output.enabled else None,
        )

    def any_text(self, text: str, command: str | None) -> Shortened:
        """For a text that a person hands in, which may be a tool's output or prose."""
        short = self.tool_output(text, command) if self.steps else self.prose(text)
        return short if short.engine or (command and len(self.steps) > 1) else self.prose(text)

    def tool_output(self, original: str, command: str | None, rest_hint: str = "") -> Shortened:
        """`rest_hint` says how to get the original, if that can be had."""
        try:
            if (
                tree.SIGN in original
                and not rtk.shows_content(command)
                and (folded := self.tree(original, rest_hint)) != original
            ):
                return _if_shorter(original, folded, "accessibility")
            text, notes = original, []
            for step in self._of("rtk") if self.values.rtk_config.apply_to_tool_results else ():
                text, note = rtk.compress(text, command, self._rtk_options(step.intensity))
                notes += [note] if note else []
            if text != original and (remark := ". ".join([*notes, *filter(None, [rest_hint])])):
                text = rtk.with_remark(text, remark)
            return _if_shorter(original, text, "rtk")
        except Exception as error:  # Its text may quote the output.
            logger.error("tool output is sent as it is, after a %s in compression", type(error).__name__)
            return Shortened(original, failed=True)

    def tree(self, text: str, rest_hint: str) -> str:
        config = self.values.mcp_accessibility
        if not config.enabled or len(text) < config.min_length_to_process:
            return text
        return tree.fold_trees(text, config.max_text_chars, rest_hint or NO_REST)

    def prose(self, original: str) -> Shortened:
        config, text = self.values.caveman_config, original
        try:
            for step in self._of("caveman") if len(original) >= config.min_message_length else ():
                intensity: Any = step.intensity or config.intensity
                text = caveman.compress(text, intensity, config.skip_rules, config.preserve_patterns)
        except Exception as error:
            logger.error("prose is sent as it is, after a %s in compression", type(error).__name__)
            return Shortened(original, failed=True)
        return Shortened(text, "caveman") if text.strip() and len(text) < len(original) else Shortened(original)

    def _of(self, engine: str) -> list[Step]:
        return [step for step in self.steps if step.engine == engine]

    def _rtk_options(self, intensity: Any) -> rtk.Options:
        config = self.values.rtk_config
        return rtk.Options(
            intensity or config.intensity,
            config.deduplicate_threshold,
            config.max_lines_per_result,
            self.values.target_ratio,
            config.enabled_filters,
            config.disabled_filters,
            self.filters if config.custom_filters_enabled else (),
        )


def mode_of(steps: tuple[Step, ...]) -> Mode:
    """The mode under which a compression combo is reported: the one that has the same engines."""
    engines = {step.engine for step in steps}
    return "rtk" if engines == {"rtk"} else "standard" if engines == {"caveman"} else "stacked"


def _if_shorter(original: str, text: str, engine: str) -> Shortened:
    return (
        Shortened(text, engine)
        if text.strip() and len(text) + LEAST_SAVED_CHARS <= len(original)
        else Shortened(original)
    )
