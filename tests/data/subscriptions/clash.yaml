# A made-up subscription with the shapes and traps that providers' files have.
mixed-port: 7890
mode: rule
x-select: &select {type: select, proxies: [HK 01, JP 5x]}
dns:
  enable: true
  nameserver: ['https://dns.test/query#JP 5x&h3=true', 'tls://dns.test#HK 01']
  nameserver-policy:
    '+.example.test': 'https://dns.test/query#JP%205x'
ntp: {enable: true, dialer-proxy: JP 5x}
proxies:
  - &base
    name: JP 5x
    type: trojan
    server: jp.example.test
    port: 443
    password: 0123
    alpn: &alpn [h2, http/1.1]
  - <<: *base
    name: HK 01
    server: hk.example.test
  - {name: "\U0001F1F8\U0001F1EC SG 2x", type: vless, server: sg.example.test, port: 443, alpn: *alpn,
     reality-opts: {short-id: 815458e4, public-key: '00000000'}, flow: , udp: yes}
  - {name: '美国 倍率：３', type: ss, server: us.example.test, port: 8388, password: "1e10"}
  - name: x86 box
    type: ssh
    server: 2001:db8::1
    password: 'it''s: #1'
    private-key: |
      line one
      line two
  - {name: Via JP, type: ss, server: a.example.test, port: 1, dialer-proxy: JP 5x}
  - {name: Via Via, type: ss, server: b.example.test, port: 1, dialer-proxy: Via JP}
proxy-providers:
  remote: {type: http, url: 'https://nodes.example.test/list', proxy: JP 5x}
  spare:
    type: inline
    payload: [{name: DE 10x, type: ss, server: de.example.test, port: 1}]
proxy-groups:
  - {name: Main, <<: *select}
  - {name: Fast, type: url-test, proxies: [JP 5x, '美国 倍率：３']}
  - {name: Backup, type: fallback, proxies: [JP 5x, DIRECT]}
  - {name: Home, type: select, proxies: [DIRECT, JP 5x]}
  - {name: Media, type: select, proxies: [JP 5x, Home, HK 01]}
  - {name: Chain, type: relay, proxies: [HK 01, JP 5x]}
  - {name: Japan, type: url-test, include-all-proxies: true, filter: '^(?!.*HK).*JP'}
  - {name: Asia, type: url-test, include-all-proxies: true, filter: 'JP|HK'}
  - {name: Spare, type: select, use: [spare]}
listeners:
  - {name: in, type: socks, port: 1080, proxy: Via Via}
tunnels:
  - tcp/udp,127.0.0.1:6553,192.0.2.1:53,JP 5x
  - {network: [tcp], address: '127.0.0.1:7777', target: 'a.test:443', proxy: JP 5x}
sub-rules:
  games:
    - DST-PORT,27015,JP 5x
rules:
  - DOMAIN-SUFFIX,example.test,JP 5x
  - IP-CIDR,192.0.2.0/24,JP 5x,no-resolve
  - DOMAIN-KEYWORD,JP 5x,HK 01
  - AND,((NETWORK,UDP),(DST-PORT,443)),Via JP
  - SUB-RULE,(NETWORK,UDP),games
  - MATCH,Main
