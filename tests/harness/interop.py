"""A tunnel between sprat and strongSwan."""

from collections.abc import Mapping
from typing import Any

from . import sprat
from .lab import Site
from .polling import wait_until
from .sprat import Sprat
from .strongswan import StrongSwan


def establish_tunnel(
    a: Site,
    b: Site,
    initiator: str,
    strongswan_settings: Mapping[str, Any] | None = None,
    **sprat_settings: Any,
) -> tuple[Sprat, StrongSwan]:
    """Connects sprat at `a` to strongSwan at `b`. `initiator` is "sprat" or "strongswan"."""
    gateway, strongswan = start_sprat_and_strongswan(
        a, b, initiator, strongswan_settings, **sprat_settings
    )
    if initiator == "strongswan":
        strongswan.initiate()
    return gateway.wait_until_up(), strongswan


def start_sprat_and_strongswan(
    a: Site,
    b: Site,
    initiator: str,
    strongswan_settings: Mapping[str, Any] | None = None,
    **sprat_settings: Any,
) -> tuple[Sprat, StrongSwan]:
    """Like `establish_tunnel`, but does not make strongSwan initiate or wait for the tunnel."""
    strongswan = StrongSwan(b, a, **strongswan_settings or {})
    make_config = sprat.make_tunnel if initiator == "sprat" else sprat.make_responder_tunnel
    return sprat.start_daemon(a, make_config(a, b, **sprat_settings)), strongswan


def wait_for_matching_child_sa(gateway: Sprat, strongswan: StrongSwan) -> dict[str, str]:
    """Returns strongSwan's only Child SA, once sprat sends on the same SPIs."""

    def find_matching_child_sa() -> dict[str, str] | None:
        sprat_child, strongswan_children = gateway.wait_for_child_sa(), strongswan.list_child_sas()
        spis = [
            (int(child["spi-out"], 16), int(child["spi-in"], 16)) for child in strongswan_children
        ]
        return (
            strongswan_children[0]
            if spis == [(sprat_child["inbound_spi"], sprat_child["outbound_spi"])]
            else None
        )

    return wait_until("both peers to use the same Child SA", find_matching_child_sa)


def rekey_child_from_strongswan(gateway: Sprat, strongswan: StrongSwan) -> None:
    old_spi = wait_for_matching_child_sa(gateway, strongswan)["spi-in"]
    strongswan.rekey_child()
    wait_until(
        "a new child SA",
        lambda: wait_for_matching_child_sa(gateway, strongswan)["spi-in"] != old_spi,
    )
