"""For a Serve config's `controller_options`: `modelyard.controller.set_up`.

Serve's own variables can turn HAProxy on, but cannot choose free ports, or do without HAProxy where
it cannot run. A function that the controller calls as it starts can.
"""

import os
import threading

from modelyard.ray_internals import StartingController
from modelyard.serve import early_visits
from modelyard.serve.haproxy import prepare_proxy
from modelyard.serve.proxy_choice import ProxyChoice
from modelyard.serve.stopping import stop_ingresses

# `serve run` and `serve shutdown` wait 30 s for the controller.
DRAIN_SECONDS = 25


def set_up() -> None:
    controller = StartingController()
    choice = ProxyChoice.make(controller.http_options, controller.grpc_options)
    callback = os.environ.get(early_visits.VARIABLE, early_visits.CALLBACK)  # The user's own wins.
    controller.set_variables(choice.variables | {early_visits.VARIABLE: callback})
    controller.choose_proxies(choice.uses_haproxy, prepare_proxy, early_visits.HAPROXY_RULE)

    # Serve would begin by killing its proxies, with the requests that are in them.
    draining = threading.Thread(target=stop_ingresses, args=[DRAIN_SECONDS], daemon=True)

    def has_drained() -> bool:
        if draining.ident is None:
            draining.start()
        return not draining.is_alive()

    controller.delay_shutdown(has_drained)
