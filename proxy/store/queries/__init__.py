"""What operators, commands and upkeep ask of the store. A turn's own statements are in the folder above.

log, tail, search, summaries    the audit log: in order, followed, a page in bounded time, counted
inbox, names                    open approvals; conversations by name
survey                          the tools and calls that were seen, for the workbench
retention, erasure, sweep       deleting, a slice at a time
"""
