proxies:
- {name: second, type: ss}
