"""HTTP for agents: routes, keys, the upstream client."""
