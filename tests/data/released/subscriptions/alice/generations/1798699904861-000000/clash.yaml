proxies:
- {name: first, type: ss}
