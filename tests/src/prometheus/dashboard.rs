//! The queries of a Grafana dashboard, as Grafana would send them.

use serde_json::Value;

/// The config `default` in the namespace `team` is chosen.
const VARIABLES: [(&str, &str); 4] = [
    ("$__rate_interval", "1m"),
    ("$__range", "1h"),
    ("$namespace", "team"),
    ("$config", "default"),
];

/// Those of the panels, annotations and variables of the chart's dashboard `name`. Each gives data
/// only if it has the labels that its legend shows.
pub fn queries(name: &str) -> Vec<String> {
    let file = super::chart().join(format!("dashboards/{name}.json"));
    let dashboard: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();

    let mut targets = list(&dashboard["annotations"]["list"]);
    for panel in list(&dashboard["panels"]) {
        let own = list(&panel["targets"]);
        assert_eq!(own.is_empty(), panel["type"] == "row", "{panel}");
        targets.extend(own);
    }
    let variables = list(&dashboard["templating"]["list"]);
    let variables = variables.iter().filter(|it| it["type"] == "query");
    (targets.iter().map(of_target))
        .chain(variables.map(of_variable))
        .map(|query| (VARIABLES.iter()).fold(query, |query, (name, to)| query.replace(name, to)))
        .collect()
}

fn of_target(target: &Value) -> String {
    let legend = target["legendFormat"].as_str().unwrap_or_default();
    let labels = legend.split("{{").filter_map(|it| it.split_once("}}"));
    let query = target["expr"].as_str().unwrap().to_owned();
    labels.fold(query, |query, (label, _)| with_label(&query, label))
}

fn of_variable(variable: &Value) -> String {
    let call = variable["query"].as_str().unwrap();
    let arguments = call.strip_prefix("label_values(").unwrap();
    let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
    with_label(series, label)
}

/// Keeps the series that have `label`: only they differ from a vector with no labels.
fn with_label(query: &str, label: &str) -> String {
    format!("({query}) unless on ({label}) vector(0)")
}
