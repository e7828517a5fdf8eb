//! Objects that are damaged, missing or in the wrong place.

use crate::*;

/// Each of the revisions 2 to 5 has a chunk of its own.
async fn four_chunks() -> (Archive, Vec<PathBuf>) {
    let archive = Archive::new();
    let mut node = archive.member(&[]).await;
    for n in 0..4 {
        archive.wait_for(node.client().put(format!("k{n}"), "v").await.unwrap()).await;
    }
    node.stop().await;
    let mut chunks = archive.objects("log");
    (archive, chunks.split_off(chunks.len() - 4))
}

fn flip_a_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 4;
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn verify_notices_harm_to_any_object() {
    let (archive, chunks) = four_chunks().await;
    archive.run(&["backup", "verify"]).unwrap();
    for path in files(&archive.root()) {
        let (whole, name) = (fs::read(&path).unwrap(), path.file_name().unwrap().to_str().unwrap());
        flip_a_bit(&path);
        assert_says(archive.run(&["backup", "verify"]), name);
        for cut in [&whole[..whole.len() - 1], &[]] {
            fs::write(&path, cut).unwrap();
            assert_says(archive.run(&["backup", "verify"]), name);
        }
        fs::remove_file(&path).unwrap();
        // Nothing refers to the last chunk, nor to the record of where the timeline begins.
        let can_be_missed =
            path != chunks[3] && !archive.root().join(&path).parent().unwrap().ends_with("gaps");
        assert_eq!(archive.run(&["backup", "verify"]).is_err(), can_be_missed, "{path:?}");
        fs::write(&path, whole).unwrap();
    }
    fs::copy(&chunks[0], &chunks[1]).unwrap();
    assert_says(archive.run(&["backup", "verify"]), "it holds another object");
}

#[tokio::test]
async fn restore_works_up_to_the_damage_and_never_falls_short_silently() {
    let (archive, chunks) = four_chunks().await;
    let target = Node::new(QUORATE, "target");
    flip_a_bit(&chunks[2]);
    let verdict: Value =
        serde_json::from_str(&archive.run(&["backup", "verify", "-w", "json"]).unwrap_err())
            .unwrap();
    assert_eq!(
        (&verdict["ok"], &verdict["timelines"][0]["spans"][0]["to"]["revision"]),
        (&false.into(), &3.into())
    );
    assert_says(archive.restore_into(&target, &[]), "is damaged");
    assert!(!target.data_dir.exists());

    fs::remove_file(&chunks[2]).unwrap();
    assert_says(archive.restore_into(&target, &[]), "pass --to-revision 3");
    assert!(archive.run(&["backup", "list"]).unwrap().contains("an object is missing"));
    assert_eq!(all_keys(&archive.restored(&["--to-revision=3"]).await.client()).await.len(), 2);
}

#[tokio::test]
async fn an_older_base_stands_in_for_a_damaged_one() {
    let archive = Archive::new();
    let mut node = archive.member(&["--backup-retention=6s"]).await;
    node.client().put("a", "b").await.unwrap();
    eventually("a second base", async || archive.objects("bases").len() > 1).await;
    node.stop().await;
    flip_a_bit(archive.objects("parts").last().unwrap());
    let said = archive.run(&["backup", "export", "x.db"]).unwrap();
    assert!(
        said.contains("other objects were used instead") && said.contains("Exported revision 2"),
        "{said}"
    );
    assert_says(archive.run(&["backup", "verify"]), "is damaged");
}

#[tokio::test]
async fn a_newer_timeline_that_has_lost_its_base_is_not_passed_over() {
    let (archive, _) = four_chunks().await;
    let older = archive.objects("bases");
    let mut node = archive.member(&[]).await;
    node.client().put("newer", "").await.unwrap();
    node.stop().await;
    let base = archive.objects("bases").into_iter().find(|it| !older.contains(it));
    fs::remove_file(base.unwrap()).unwrap();
    assert_says(archive.run(&["backup", "verify"]), "no complete base");
    assert_says(archive.run(&["backup", "export", "x.db"]), "may have later writes");
}
