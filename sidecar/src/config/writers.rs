//! Whether a program has begun to write a file and has yet to close it. Only Linux tells.

use std::ffi::OsString;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::inotify::{self, CreateFlags, Event, ReadFlags, WatchFlags};

pub struct Writers {
    inotify: OwnedFd,
    files: Vec<Watched>,
}

#[derive(Default)]
struct Watched {
    path: PathBuf,
    /// The watch on the file itself. A file that is mounted by itself tells no folder.
    own: Option<i32>,
    /// The watch on its folder, and its name there. That tells of a new file from its first byte.
    entry: Option<(i32, OsString)>,
    is_open: bool,
}

impl Writers {
    pub fn watch(paths: &[PathBuf]) -> io::Result<Self> {
        let watched = |path: &PathBuf| Watched {
            path: path.clone(),
            ..Watched::default()
        };
        let mut writers = Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            files: paths.iter().map(watched).collect(),
        };
        writers.update();
        Ok(writers)
    }

    /// Takes in what has happened since the last call. Returns whether anything has.
    pub fn update(&mut self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut is_stirred = false;
        while let Ok(event) = events.next() {
            for file in self.files.iter_mut().filter(|it| it.is_subject_of(&event)) {
                file.is_open = file.is_open_after(event.events());
                is_stirred = true;
            }
        }
        for file in &mut self.files {
            file.follow(&self.inotify);
        }
        is_stirred
    }

    pub fn any_is_open(&self) -> bool {
        self.files.iter().any(|file| file.is_open)
    }
}

impl Watched {
    /// A path can come to lead to another file. Watching the same one again changes nothing.
    fn follow(&mut self, inotify: &OwnedFd) {
        let Ok(path) = self.path.canonicalize() else {
            return;
        };
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        let entries = writes | WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::DELETE;
        self.own = inotify::add_watch(inotify, &path, writes).ok();
        let folder = path.parent();
        let folder = folder.and_then(|it| inotify::add_watch(inotify, it, entries).ok());
        self.entry = folder.zip(path.file_name().map(Into::into));
    }

    fn is_subject_of(&self, event: &Event<'_>) -> bool {
        match (event.file_name(), &self.entry) {
            (Some(named), Some((folder, name))) => {
                event.wd() == *folder && named.to_bytes() == name.as_bytes()
            }
            // The end of a watch says nothing of the file that has taken its place.
            _ => Some(event.wd()) == self.own && !event.events().contains(ReadFlags::IGNORED),
        }
    }

    fn is_open_after(&self, event: ReadFlags) -> bool {
        // A link is created too, and nobody closes that.
        let is_empty = || self.path.metadata().is_ok_and(|it| it.len() == 0);
        event.contains(ReadFlags::MODIFY) || event.contains(ReadFlags::CREATE) && is_empty()
    }
}
