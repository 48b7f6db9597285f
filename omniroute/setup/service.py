"""What the routes of the set-up call."""

from attrs import frozen

from eventlog import EventLog
from omniroute.access.keys import Keys
from omniroute.access.settings import Settings
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock
from omniroute.compression.settings import CompressionSettings
from omniroute.context.hub import SourceHub
from omniroute.gateway.guardrails.settings import GuardrailSettings
from omniroute.providers.registry import Providers
from omniroute.routing.combos import Combos
from omniroute.routing.health import Health


@frozen
class Setup:
    _log: EventLog
    _vault: Vault
    _settings: Settings
    _keys: Keys
    _providers: Providers
    _combos: Combos
    _compression: CompressionSettings
    _guardrails: GuardrailSettings
    _hub: SourceHub
    _health: Health
    _clock: Clock
