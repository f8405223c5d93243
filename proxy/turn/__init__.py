"""One client request from end to end, for every dialect, streamed or not, without HTTP. Begin with turn.py.

- A reply goes through receive.py, calls.py, decide.py and record.py, in that order. They share context.py.
- decide.py has judging.py apply the policy. It leaves its transaction to get what hook_answers.py and origins.py fetch.
- hosted_tools.py judges the tools that the provider would run itself, before the request goes out.
- masking.py, link_guards.py and notices.py change the text of a request or a reply.
- runtime.py outlives a turn. It holds loaded_config.py, seen_tools.py and unguarded.py.
"""
