//! The console's files, which hold no data and so need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("console/style.css")),
    ("/console/main.js", SCRIPT, include_str!("console/main.js")),
    ("/console/api.js", SCRIPT, include_str!("console/api.js")),
    ("/console/dom.js", SCRIPT, include_str!("console/dom.js")),
    ("/console/overview.js", SCRIPT, include_str!("console/overview.js")),
    ("/console/queues.js", SCRIPT, include_str!("console/queues.js")),
    ("/console/failure.js", SCRIPT, include_str!("console/failure.js")),
    ("/console/records.js", SCRIPT, include_str!("console/records.js")),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let serve = |router: Router<S>, (path, kind, text)| router.route(path, get(([(CONTENT_TYPE, kind)], text)));
    FILES.into_iter().fold(Router::new(), serve)
}
