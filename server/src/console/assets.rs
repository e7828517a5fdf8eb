//! The page's files, which are in the binary as they are written.

macro_rules! embed {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("assets/", $path))),)*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "api.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "index.html",
    "main.js",
    "pulse.js",
    "routes.js",
    "styles/page.css",
    "styles/views.css",
    "styles/widgets.css",
    "theme.js",
    "values/diff.js",
    "values/formats.js",
    "values/json.js",
    "values/protobuf.js",
    "values/text.js",
    "values/viewer.js",
    "views/key-changers.js",
    "views/key-value.js",
    "views/key.js",
    "views/keys.js",
    "views/overview-backups.js",
    "views/overview-charts.js",
    "views/overview.js",
    "views/space.js",
    "views/traffic.js",
    "widgets/chart.js",
    "widgets/controls.js",
    "widgets/key-name.js",
    "widgets/panel.js",
    "widgets/table.js",
    "widgets/treemap.js",
];

/// Its content type and text. `path` begins with a slash.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let name = Some(path.strip_prefix('/')?).filter(|it| !it.is_empty()).unwrap_or("index.html");
    let (_, text) = FILES.iter().find(|(it, _)| *it == name)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    Some((content_type, text))
}
