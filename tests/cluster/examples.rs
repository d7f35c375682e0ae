//! The manifests in the README and the manual.

use std::fs;

use crate::programs::{ROOT, run};
use crate::team::Team;

#[tokio::test]
async fn the_api_server_accepts_every_example() {
    let team = Team::new("examples").await;
    let mut count = 0;
    for page in run("find README.md docs examples -name *.md")
        .await
        .out
        .lines()
    {
        let text = fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
        let blocks = text.split("```yaml\n").skip(1);
        let blocks = blocks.filter_map(|rest| rest.split("```").next());
        for block in blocks.filter(|it| it.contains("apiVersion:")) {
            // With no namespace named here, an example may name its own.
            let line = "kubectl apply --server-side --dry-run=server -f -";
            let ran = crate::programs::run_with(line, &[], block).await;
            let only_lacks_its_namespace = !ran.err.is_empty()
                && ran
                    .err
                    .lines()
                    .all(|it| it.contains("(NotFound)") && it.contains("namespaces"));
            let is_clean = ran.succeeded && !ran.err.contains("Warning: spec");
            assert!(
                is_clean || only_lacks_its_namespace,
                "{page}:\n{block}\n{}",
                ran.err
            );
            count += 1;
        }
    }
    assert!(count > 0);
    drop(team);
}
