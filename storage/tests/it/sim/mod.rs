//! A file system in memory that loses, tears and reorders whatever was not synced, fills up, and
//! fails any call.

mod store;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IoSlice};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use fanlog_storage::Options;
use fanlog_storage::fs::{Access, File, FileSystem, Lock};
use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};
use store::{DirData, FileData, Node};

/// A place in the crate that syncs.
pub type Site = &'static Location<'static>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    Create,
    Write,
    Truncate,
    Allocate,
    Sync,
    SyncDir,
    Rename,
    Remove,
}

type Fault = Box<dyn FnMut(Call) -> Option<ErrorKind> + Send>;

#[derive(Default)]
pub struct Machine {
    files: Vec<FileData>,
    /// The first is the root.
    dirs: Vec<DirData>,
    rng: Rng,
    /// The most bytes that the files may take together.
    pub capacity: Option<usize>,
    /// The most that they have taken before a change.
    pub most_used: usize,
    /// Asked before each call, for an error to fail it with.
    pub fault: Option<Fault>,
    /// The process dies in the change after this many. From then on no call has any effect.
    pub dies_in: Option<usize>,
    pub dead: bool,
    /// The sync that does nothing.
    pub muted: Option<Site>,
    pub sites: BTreeSet<Site>,
    pub syncs: usize,
    pub longest_read: usize,
    /// Whether file syncs wait, and whether one is waiting.
    holding: bool,
    pub held: bool,
}

impl Machine {
    fn admit(&mut self, call: Call) -> io::Result<()> {
        if call != Call::Read {
            self.most_used = self.most_used.max(self.used());
            if let Some(left) = &mut self.dies_in {
                self.dead |= *left == 0;
                *left = left.saturating_sub(1);
            }
        }
        if self.dead {
            return Err(io::Error::other("the process is dead"));
        }
        self.fault.as_mut().and_then(|fault| fault(call)).map_or(Ok(()), |kind| Err(kind.into()))
    }

    fn find(&self, path: &Path) -> io::Result<Node> {
        let Some(name) = path.file_name() else { return Ok(Node::Dir(0)) };
        let entries = &self.dirs[self.dir(path.parent().unwrap())?].cached;
        entries.get(name.to_str().unwrap()).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn dir(&self, path: &Path) -> io::Result<usize> {
        match self.find(path)? {
            Node::Dir(dir) => Ok(dir),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn name(&mut self, node: Node, old: Option<&Path>, new: Option<&Path>) -> io::Result<()> {
        let dir = self.dir(old.or(new).unwrap().parent().unwrap())?;
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        self.dirs[dir].name(node, old.map(name), new.map(name));
        Ok(())
    }

    fn len(&self, node: Node) -> usize {
        if let Node::File(file) = node { self.files[file].cached.len() } else { 0 }
    }

    pub fn used(&self) -> usize {
        self.dirs.iter().flat_map(|dir| dir.cached.values()).map(|&node| self.len(node)).sum()
    }

    /// How long a file can get.
    fn longest(&self, file: usize) -> usize {
        let free = self.capacity.map_or(usize::MAX, |all| all.saturating_sub(self.used()));
        free.saturating_add(self.files[file].cached.len())
    }

    /// Whether this sync is to have its effect.
    fn heeds(&mut self, site: Site) -> bool {
        self.sites.insert(site);
        self.muted != Some(site)
    }

    pub fn file(&mut self, path: &Path) -> &mut FileData {
        let Ok(Node::File(file)) = self.find(path) else { panic!("no file {path:?}") };
        &mut self.files[file]
    }

    /// Starts a new process. The page cache is as the last one left it, or nearly.
    pub fn restart(&mut self) {
        (self.dead, self.dies_in, self.fault) = (false, None, None);
        if self.rng.u8(..4) == 0 {
            self.files.iter_mut().for_each(FileData::evict);
        }
    }

    pub fn cut_power(&mut self) {
        self.files.iter_mut().for_each(|file| file.cut_power(&mut self.rng));
        self.dirs.iter_mut().for_each(|dir| dir.cut_power(&mut self.rng));
        self.restart();
    }
}

#[derive(Clone)]
pub struct Sim(Arc<(Mutex<Machine>, Condvar)>);

impl std::fmt::Debug for Sim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Sim")
    }
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        let (dirs, rng) = (vec![DirData::default()], Rng::with_seed(seed));
        Self(Arc::new((Mutex::new(Machine { dirs, rng, ..Machine::default() }), Condvar::new())))
    }

    /// Another machine with the same files.
    pub fn copy(&self) -> Self {
        let copy = Self::new(0);
        copy.load(self);
        copy
    }

    /// Replaces this machine's files with the other's.
    pub fn load(&self, other: &Self) {
        let (mut machine, other) = (self.machine(), other.machine());
        machine.files.clone_from(&other.files);
        machine.dirs.clone_from(&other.dirs);
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.0.lock()
    }

    pub fn options(&self) -> Options {
        Options { fs: Arc::new(self.clone()), ..crate::support::small() }
    }

    /// Makes file syncs wait, or lets them go on.
    pub fn hold_syncs(&self, holding: bool) {
        self.machine().holding = holding;
        self.0.1.notify_all();
    }

    /// Fails the call of that kind after the next `skip`, once.
    pub fn fail(&self, call: Call, skip: usize, kind: ErrorKind) {
        let mut seen = 0;
        self.machine().fault = Some(Box::new(move |it| {
            seen += usize::from(it == call);
            (it == call && seen == skip + 1).then_some(kind)
        }));
    }

    fn admit(&self, call: Call) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.machine();
        machine.admit(call).map(|()| machine)
    }
}

impl FileSystem for Sim {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        if self.machine().find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let mut machine = self.admit(Call::Create)?;
        let node = Node::Dir(machine.dirs.len());
        machine.dirs.push(DirData::default());
        machine.name(node, None, Some(path))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        if self.list(path)?.is_empty() {
            self.remove(path)
        } else {
            Err(ErrorKind::DirectoryNotEmpty.into())
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        let machine = self.admit(Call::Read)?;
        let entries = machine.dirs[machine.dir(dir)?].cached.iter();
        Ok(entries.map(|(name, &node)| (name.clone(), machine.len(node) as u64)).collect())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.admit(Call::SyncDir)?;
        let dir = machine.dir(dir)?;
        if machine.heeds(Location::caller()) {
            machine.dirs[dir].sync();
        }
        Ok(())
    }

    fn lock(&self, dir: &Path) -> io::Result<Option<Lock>> {
        self.admit(Call::Read)?.dir(dir)?;
        Ok(Some(Box::new(())))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let create = access == Access::Create;
        let mut machine = self.admit(if create { Call::Create } else { Call::Read })?;
        if create && machine.find(path).is_err() {
            let node = Node::File(machine.files.len());
            machine.files.push(FileData::default());
            machine.name(node, None, Some(path))?;
        }
        match machine.find(path)? {
            Node::File(file) => Ok(Box::new(Open { sim: self.clone(), file })),
            Node::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent());
        let mut machine = self.admit(Call::Rename)?;
        let node = machine.find(from)?;
        machine.name(node, Some(from), Some(to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.admit(Call::Remove)?;
        let node = machine.find(path)?;
        machine.name(node, Some(path), None)
    }
}

#[derive(Debug)]
struct Open {
    sim: Sim,
    file: usize,
}

impl File for Open {
    fn size(&self) -> io::Result<u64> {
        Ok(self.sim.admit(Call::Read)?.files[self.file].cached.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut machine = self.sim.admit(Call::Read)?;
        machine.longest_read = machine.longest_read.max(buffer.len());
        let rest = machine.files[self.file].cached.get(offset as usize..).unwrap_or_default();
        buffer.copy_from_slice(rest.get(..buffer.len()).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, parts: &mut [IoSlice<'_>], offset: u64) -> io::Result<()> {
        let bytes = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let mut machine = self.sim.machine();
        let was_dead = machine.dead;
        let admitted = machine.admit(Call::Write);
        let wanted = match admitted {
            Ok(()) => bytes.len(),
            Err(_) if was_dead => 0,
            Err(_) => machine.rng.usize(..=bytes.len()),
        };
        let len = wanted.min(machine.longest(self.file).saturating_sub(offset as usize));
        if len > 0 {
            machine.files[self.file].write(&bytes[..len], offset as usize);
        }
        admitted.and(if len < wanted { Err(ErrorKind::StorageFull.into()) } else { Ok(()) })
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.sim.admit(Call::Truncate)?.files[self.file].cut(size as usize);
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let mut machine = self.sim.admit(Call::Allocate)?;
        let len = machine.longest(self.file).min(size as usize);
        machine.files[self.file].grow(len);
        if len < size as usize { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        let mut guard = self.sim.machine();
        while guard.holding {
            guard.held = true;
            self.sim.0.1.wait(&mut guard);
        }
        let machine = &mut *guard;
        machine.held = false;
        machine.syncs += 1;
        let admitted = machine.admit(Call::Sync);
        match admitted {
            Ok(()) if machine.heeds(Location::caller()) => machine.files[self.file].sync(),
            Err(_) if !machine.dead => machine.files[self.file].fail_sync(&mut machine.rng),
            _ => {}
        }
        admitted
    }
}
