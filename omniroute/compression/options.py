"""The settings of compression, under the names that the API knows them by."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from omniroute.compression import caveman
from omniroute.compression.rtk import engine as rtk
from omniroute.compression.rtk.custom import regex

Mode = Literal["off", "lite", "standard", "aggressive", "ultra", "rtk", "stacked"]
MODES: tuple[Mode, ...] = get_args(Mode)
DEFAULT_COMBO_ID = "default-caveman"
_Name = Annotated[str, Meta(min_length=1, max_length=200)]
_Names = Annotated[tuple[_Name, ...], Meta(max_length=200)]
_Count = Annotated[int, Meta(ge=0, le=10**9)]


class _Group(Struct, frozen=True, rename="camel"):
    pass


class Step(_Group, frozen=True, omit_defaults=True):
    engine: Literal["rtk", "caveman"]
    intensity: rtk.Intensity | caveman.Intensity | None = None

    def __post_init__(self) -> None:
        allowed = get_args(rtk.Intensity if self.engine == "rtk" else caveman.Intensity)
        if self.intensity not in (None, *allowed):
            raise ValueError(f"the intensity of {self.engine} is one of {', '.join(allowed)}")


Steps = Annotated[tuple[Step, ...], Meta(min_length=1, max_length=8)]
USUAL_STEPS = (Step("rtk", "standard"), Step("caveman", "full"))


class CavemanConfig(_Group, frozen=True):
    intensity: caveman.Intensity = "full"
    compress_roles: tuple[Literal["user", "assistant", "system"], ...] = ("user",)
    min_message_length: _Count = 50
    skip_rules: _Names = ()
    preserve_patterns: _Names = ()

    def __post_init__(self) -> None:
        if not set(self.skip_rules) <= caveman.RULES.keys():
            raise ValueError(f"skipRules may name {', '.join(caveman.RULES)}")
        for pattern in self.preserve_patterns:
            try:
                regex(pattern)
            except ValueError as error:
                raise ValueError(f"one of preservePatterns {error}") from None


class OutputMode(_Group, frozen=True):
    enabled: bool = False
    intensity: caveman.Intensity = "lite"


class RtkConfig(_Group, frozen=True):
    intensity: rtk.Intensity = "standard"
    apply_to_tool_results: bool = True
    enabled_filters: _Names = ()
    disabled_filters: _Names = ()
    max_lines_per_result: _Count = 0
    deduplicate_threshold: Annotated[int, Meta(ge=2, le=1000)] = 3
    custom_filters_enabled: bool = True
    raw_output_retention: Literal["never", "failures", "always"] = "never"
    raw_output_max_bytes: Annotated[int, Meta(ge=1024, le=4 << 20)] = 1 << 20


class TreeConfig(_Group, frozen=True):
    enabled: bool = True
    min_length_to_process: _Count = 2000
    max_text_chars: Annotated[int, Meta(ge=500, le=10**9)] = 50_000


class Values(_Group, frozen=True):
    enabled: bool = False
    default_mode: Mode = "off"
    auto_trigger_mode: Mode = "lite"
    auto_trigger_tokens: _Count = 0
    target_ratio: Annotated[float, Meta(gt=0, le=1)] = 0.7
    preserve_system_prompt: bool = True
    mcp_description_compression_enabled: bool = True
    combo_overrides: Annotated[dict[_Name, Mode], Meta(max_length=1000)] = {}
    compression_combo_id: _Name | None = None
    stacked_pipeline: Steps = USUAL_STEPS
    caveman_config: CavemanConfig = CavemanConfig()
    caveman_output_mode: OutputMode = OutputMode()
    rtk_config: RtkConfig = RtkConfig()
    mcp_accessibility: TreeConfig = TreeConfig()


class Pipeline(_Group, frozen=True):
    """What the API calls a compression combo."""

    id: str
    name: _Name
    pipeline: Steps
    description: Annotated[str, Meta(max_length=2000)] = ""
    language_packs: tuple[Literal["en"], ...] = ("en",)
    output_mode: bool = False
    output_mode_intensity: caveman.Intensity = "full"
    is_default: bool = False
    created_at: str | None = None
    updated_at: str | None = None


DEFAULT_PIPELINE = Pipeline(
    DEFAULT_COMBO_ID, "Standard Savings", USUAL_STEPS, "rtk on tool output, caveman on prose", is_default=True
)
