"""The admin page, in Chromium."""

import json
import re

import admin_demo
import pytest
from admin_demo import KEY, admin, ask
from playwright.sync_api import expect

PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with admin_demo.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def origin():
    with admin_demo.stand_in() as origin:
        yield origin


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        crashes = []
        page.on("pageerror", lambda error: crashes.append(error))
        yield page
        assert crashes == []


@pytest.fixture
def gateway(serve, origin, tmp_path):
    """With no admin key, as on a laptop."""
    return serve(admin_demo.manifest(origin, tmp_path, with_key=False))


def rows(page, card):
    return page.locator(f"#{card} tbody tr")


def requests(page):
    return rows(page, "log").filter(has_not_text="own call")


def test_it_shows_what_the_cache_did_and_loads_nothing_from_elsewhere(page, gateway):
    for text in ["How do I log in", "How do I log in", "How do I log in", "an essay"]:
        ask(gateway, text, x_user_path="/shop")
    ask(gateway, "fresh", "unpriced", x_user_path="/legal")
    assert admin(gateway, "/admin/subscriptions/alice/refresh", method="POST")[0] == 200
    fetched, complaints = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(f"{gateway.ops_url}/admin")

    expect(page.locator("#tiles strong")).to_have_text(["40.0%", "$0.05", "$0.00", "$0.05", "5"])
    expect(page.locator("#tiles")).to_contain_text("This pod only")
    expect(page.locator("#missed")).to_contain_text("The workflow turns caching off")
    expect(page.locator("#not-stored")).to_contain_text("token_limit")
    expect(page.locator("#tiles")).to_contain_text("for 2 own calls")
    models = ["small.*50.0%", "unpriced.*no price", "vectors.*own calls"]
    expect(rows(page, "models")).to_have_text([re.compile(it) for it in models])
    expect(rows(page, "paths").locator("button")).to_have_text(["/shop", "/legal"])
    expect(page.locator(".workflow", has_text="Workflow legal")).to_contain_text("codenames")
    expect(page.locator(".workflow", has_text="All other requests")).to_contain_text("Chain baseline")
    expect(page.locator("#stores")).to_contain_text("usage: up")
    expect(rows(page, "subscriptions")).to_contain_text("ready")
    expect(requests(page)).to_have_count(5)
    for chart in ["ratio", "savings"]:
        heights = page.locator(f"#{chart} .column > i").evaluate_all("all => all.map(it => it.offsetHeight)")
        assert max(heights) > 20
    assert {url.split("/admin")[0] for url in fetched} == {gateway.ops_url}
    assert complaints == []


def test_a_click_filters_and_the_back_button_undoes_it(page, gateway):
    for path in ["/shop", "/shop/cart", "/search"]:
        ask(gateway, path, x_user_path=path)
    page.goto(f"{gateway.ops_url}/admin/")
    page.get_by_role("button", name="/shop", exact=True).click()
    expect(requests(page)).to_have_count(2)
    page.reload()
    expect(page.get_by_label("User path")).to_have_value("/shop")
    page.go_back()
    expect(requests(page)).to_have_count(3)

    page.get_by_label("User path").fill("/shop/../search")
    page.keyboard.press("Enter")
    expect(page.locator("#alerts")).to_contain_text("the user path has a `.` or `..` segment")
    expect(page.locator("#tiles")).to_be_hidden()


def test_it_asks_for_the_key_and_sends_it_only_in_a_header(page, serve, origin, tmp_path):
    gateway = serve(admin_demo.manifest(origin, tmp_path))
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{gateway.ops_url}/admin/")
    page.get_by_label("Admin key").fill("wröng ☃")
    page.keyboard.press("Enter")
    expect(page.locator("#refusal")).to_have_text("The sidecar refused that key.")
    expect(page.locator("main")).to_be_hidden()

    page.get_by_label("Admin key").fill(f"{KEY} ")
    page.keyboard.press("Enter")
    expect(page.locator("#ratio")).to_have_text("No requests in this period.")
    page.reload()
    expect(page.locator("#stores")).to_be_visible()
    assert not any(KEY in url for url in fetched)
    assert page.context.cookies() == []


def test_callers_text_stays_text(page, gateway):
    markup = "<img src=x onerror=\"document.title='run'\"><b>bold"
    ask(gateway, "hello", markup, x_user_path=f"/{markup}", x_session_id=markup)
    page.goto(f"{gateway.ops_url}/admin/")
    expect(requests(page).locator("bdi")).to_have_text([markup, f"/{markup}", markup])
    rows(page, "models").get_by_role("button").first.click()
    expect(page.get_by_label("Model", exact=True)).to_have_value(markup)
    expect(rows(page, "paths")).to_contain_text(markup)
    expect(page.locator("main img, td b")).to_have_count(0)
    # Were a later change to treat text as markup, the browser would refuse.
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")


def test_it_shows_store_health_while_the_usage_store_is_down(page, serve, origin, tmp_path):
    (tmp_path / "usage.sqlite").mkdir()
    gateway = serve(admin_demo.manifest(origin, tmp_path, with_key=False))
    ask(gateway, "hello")
    page.goto(f"{gateway.ops_url}/admin/")
    expect(page.locator("#alerts")).to_contain_text("the usage store is unavailable")
    expect(page.locator("#stores")).to_contain_text("usage: down")


def test_another_site_can_neither_purge_nor_read_nor_frame(page, gateway, origin):
    ask(gateway, "hello")
    page.goto(origin)
    url, order = f"{gateway.ops_url}/admin", json.dumps({"all": True})
    with page.expect_response("**/purge") as purge:
        page.evaluate(
            "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).catch(() => {})",
            [f"{url}/purge", order],
        )
    assert purge.value.status == 403
    read = "url => fetch(url).then(answer => answer.text(), () => 'refused')"
    assert page.evaluate(read, f"{url}/usage/log") == "refused"

    with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        page.set_content(f"<iframe src='{url}/'></iframe>")

    page.set_content(
        f"<form method=post action='{url}/subscriptions/alice/refresh'><button>Go</button></form>"
    )
    with page.expect_response("**/refresh") as refresh:
        page.get_by_role("button").click()
    assert refresh.value.status == 403
    assert ask(gateway, "hello") == "HIT (exact)"


def test_a_site_whose_name_points_at_loopback_gets_no_data(page, gateway):
    page.goto(gateway.ops_url.replace("127.0.0.1", "rebound.test") + "/admin/")
    expect(page.locator("#alerts")).to_contain_text("only loopback is answered")
    expect(page.locator("#stores")).to_be_empty()


def test_it_follows_the_systems_theme_and_fits_a_phone(page, gateway):
    ask(gateway, "hello", "m" * 200, x_user_path="/" + "p" * 400)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{gateway.ops_url}/admin/")
    expect(requests(page)).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for scheme, color in [("light", "rgb(244, 246, 248)"), ("dark", "rgb(14, 18, 23)")]:
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", color)


def test_it_shows_what_the_semantic_tier_would_have_served(page, serve, origin, tmp_path):
    manifest = admin_demo.manifest(origin, tmp_path, with_key=False)
    gateway = serve(manifest.replace("semantic: {", "semantic: {mode: shadow, "))
    for text in ["How do I log in", "how do I log in?"]:
        ask(gateway, text)
    page.goto(f"{gateway.ops_url}/admin")

    card = page.locator("#semantic")
    expect(card).to_contain_text("would have served")
    expect(card.locator("strong")).to_have_text(["50.0%", "0.0%", re.compile(r"0\.0\d+")])
    expect(card).to_contain_text("At most 62.1%, from 1 checked")


def test_it_says_what_would_save_more(page, gateway):
    page.goto(f"{gateway.ops_url}/admin/")
    expect(page.locator("#advice")).to_contain_text("Nothing stands out")
    for number in range(10):
        body = {"model": "small", "messages": [{"content": "hi"}], "metadata": {"request_id": str(number)}}
        admin_demo.call(f"{gateway.url}/v1/chat/completions", body)
    page.reload()
    advice = page.locator(".advice")
    expect(advice).to_contain_text(
        "90% of misses differ from an earlier request only in metadata.request_id."
    )
    expect(advice.locator("code.chip")).to_have_text('ignoreFields: ["metadata.request_id"]')
    expect(advice.locator(".number")).to_contain_text("9 misses")
