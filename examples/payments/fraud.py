"""A hook: where you would ask your own fraud service."""

PRESSURE = ("gift card", "crypto", "safe account")


def check(call: dict) -> str | dict:
    reference = str(call["args"].get("reference", "")).lower()
    if any(words in reference for words in PRESSURE):
        return {"decision": "deny", "reason": "This looks like a known scam. Ask the customer to call the bank."}
    return "allow"
