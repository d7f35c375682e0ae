//! The admin page's files and the OpenAPI document. They hold no data, so they need no key.

use axum::response::Redirect;
use axum::routing::get;
use axum::{Json, Router};
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use serde_json::Value;

/// Nothing from elsewhere, nothing inline, no frame around it, and no way to make text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 12] = [
    (
        "",
        "text/html; charset=utf-8",
        include_str!("page/index.html"),
    ),
    (
        "page.css",
        "text/css; charset=utf-8",
        include_str!("page/page.css"),
    ),
    ("icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("advice.js", SCRIPT, include_str!("page/advice.js")),
    ("api.js", SCRIPT, include_str!("page/api.js")),
    ("charts.js", SCRIPT, include_str!("page/charts.js")),
    ("main.js", SCRIPT, include_str!("page/main.js")),
    ("reasons.js", SCRIPT, include_str!("page/reasons.js")),
    ("semantic.js", SCRIPT, include_str!("page/semantic.js")),
    ("status.js", SCRIPT, include_str!("page/status.js")),
    ("usage.js", SCRIPT, include_str!("page/usage.js")),
    ("view.js", SCRIPT, include_str!("page/view.js")),
];

pub fn routes() -> Router {
    let mut routes = Router::new()
        .route("/admin", get(async || Redirect::temporary("admin/")))
        .route("/admin/openapi.json", get(async || Json(openapi())));
    for (name, content_type, content) in FILES {
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            (CACHE_CONTROL, "no-cache"),
        ];
        routes = routes.route(&format!("/admin/{name}"), get((headers, content)));
    }
    routes
}

fn openapi() -> Value {
    let yaml = concat!(
        include_str!("openapi/paths.yaml"),
        include_str!("openapi/components.yaml")
    );
    let mut document: Value = serde_saphyr::from_str(yaml).expect("a test reads this document");
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    document
}
