//! `wasi:filesystem` 0.3 over the tree in memory.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use wasmtime::component::{
    Access, Accessor, Destination, FutureReader, Source, StreamConsumer, StreamProducer, StreamReader, StreamResult,
};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::p3::bindings::filesystem::preopens;
use wasmtime_wasi::p3::bindings::filesystem::types::{
    self, DescriptorFlags, DirectoryEntry, ErrorCode, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p3::filesystem::{FilesystemError, FilesystemResult as FsResult};

use super::descriptor::{Descriptor, Open};
use super::tree::{self, Kind, Stat};
use super::{Errno, Handle, Memory};
use crate::sandbox::Sandbox;

const READ_BYTES: u64 = 64 << 10;

super::convert_types!(types, wasmtime_wasi::p3::bindings::clocks::system_clock::Instant);
super::convert_arguments!(types);

type Store<'a, T> = &'a Accessor<T, Memory>;
type Ending = FutureReader<Result<(), ErrorCode>>;

impl preopens::Host for Sandbox {
    fn get_directories(&mut self) -> Result<Vec<(Handle, String)>> {
        self.preopens()
    }
}

impl types::Host for Sandbox {
    fn convert_error_code(&mut self, error: FilesystemError) -> Result<ErrorCode> {
        error.downcast()
    }
}

impl types::HostDescriptor for Sandbox {
    fn drop(&mut self, node: Handle) -> Result<()> {
        self.close(&node)
    }
}

fn get<T>(store: Store<'_, T>, handle: &Handle) -> FsResult<Descriptor> {
    Ok(store.with(|mut store| store.get().descriptor(handle).cloned())?)
}

impl<T> types::HostDescriptorWithStore<T> for Memory {
    fn read_via_stream(
        mut store: Access<'_, T, Self>,
        file: Handle,
        offset: u64,
    ) -> Result<(StreamReader<u8>, Ending)> {
        let (cursor, ending) = Cursor::new(&mut store, &file, offset)?;
        Ok((StreamReader::new(store, cursor)?, ending))
    }

    fn write_via_stream(
        mut store: Access<'_, T, Self>,
        file: Handle,
        bytes: StreamReader<u8>,
        offset: u64,
    ) -> Result<Ending> {
        let (cursor, ending) = Cursor::new(&mut store, &file, Some(offset))?;
        bytes.pipe(store, cursor).map(|()| ending)
    }

    fn append_via_stream(mut store: Access<'_, T, Self>, file: Handle, bytes: StreamReader<u8>) -> Result<Ending> {
        let (cursor, ending) = Cursor::new(&mut store, &file, None)?;
        bytes.pipe(store, cursor).map(|()| ending)
    }

    fn read_directory(
        mut store: Access<'_, T, Self>,
        folder: Handle,
    ) -> Result<(StreamReader<DirectoryEntry>, Ending)> {
        let (cursor, ending) = Cursor::new(&mut store, &folder, String::new())?;
        Ok((StreamReader::new(store, cursor)?, ending))
    }

    async fn advise(_: Store<'_, T>, _: Handle, _: u64, _: u64, _: types::Advice) -> FsResult<()> {
        Ok(())
    }

    async fn sync_data(_: Store<'_, T>, _: Handle) -> FsResult<()> {
        Ok(())
    }

    async fn sync(_: Store<'_, T>, _: Handle) -> FsResult<()> {
        Ok(())
    }

    async fn get_flags(store: Store<'_, T>, node: Handle) -> FsResult<DescriptorFlags> {
        Ok(flags_of(&get(store, &node)?))
    }

    async fn get_type(store: Store<'_, T>, node: Handle) -> FsResult<types::DescriptorType> {
        Ok(get(store, &node)?.stat()?.kind.into())
    }

    async fn set_size(store: Store<'_, T>, file: Handle, size: u64) -> FsResult<()> {
        Ok(get(store, &file)?.set_size(size)?)
    }

    async fn set_times(
        store: Store<'_, T>,
        node: Handle,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        Ok(get(store, &node)?.set_times(None, new_time(accessed), new_time(modified))?)
    }

    async fn set_times_at(
        store: Store<'_, T>,
        folder: Handle,
        flags: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        Ok(get(store, &folder)?.set_times(Some((&path, follows(flags))), new_time(accessed), new_time(modified))?)
    }

    async fn create_directory_at(store: Store<'_, T>, folder: Handle, path: String) -> FsResult<()> {
        Ok(get(store, &folder)?.create_directory(&path)?)
    }

    async fn stat(store: Store<'_, T>, node: Handle) -> FsResult<types::DescriptorStat> {
        Ok(get(store, &node)?.stat()?.into())
    }

    async fn stat_at(
        store: Store<'_, T>,
        folder: Handle,
        flags: PathFlags,
        path: String,
    ) -> FsResult<types::DescriptorStat> {
        Ok(get(store, &folder)?.stat_at(&path, follows(flags))?.into())
    }

    async fn link_at(
        store: Store<'_, T>,
        folder: Handle,
        flags: PathFlags,
        path: String,
        to: Handle,
        new_path: String,
    ) -> FsResult<()> {
        Ok(get(store, &folder)?.link(&path, follows(flags), &get(store, &to)?, &new_path)?)
    }

    async fn open_at(
        store: Store<'_, T>,
        folder: Handle,
        flags: PathFlags,
        path: String,
        open: OpenFlags,
        access: DescriptorFlags,
    ) -> FsResult<Handle> {
        let opened = get(store, &folder)?.open(&path, &open_as(flags, open, access))?;
        Ok(store.with(|mut store| store.get().hand_out(opened))?)
    }

    async fn readlink_at(store: Store<'_, T>, folder: Handle, path: String) -> FsResult<String> {
        Ok(get(store, &folder)?.read_link(&path)?)
    }

    async fn remove_directory_at(store: Store<'_, T>, folder: Handle, path: String) -> FsResult<()> {
        Ok(get(store, &folder)?.remove(&path, true)?)
    }

    async fn unlink_file_at(store: Store<'_, T>, folder: Handle, path: String) -> FsResult<()> {
        Ok(get(store, &folder)?.remove(&path, false)?)
    }

    async fn rename_at(
        store: Store<'_, T>,
        folder: Handle,
        path: String,
        to: Handle,
        new_path: String,
    ) -> FsResult<()> {
        Ok(get(store, &folder)?.rename(&path, &get(store, &to)?, &new_path)?)
    }

    async fn symlink_at(store: Store<'_, T>, folder: Handle, target: String, path: String) -> FsResult<()> {
        Ok(get(store, &folder)?.symlink(&target, &path)?)
    }

    async fn is_same_object(store: Store<'_, T>, node: Handle, other: Handle) -> Result<bool> {
        Ok(get(store, &node)?.is_same(&get(store, &other)?))
    }

    async fn metadata_hash(store: Store<'_, T>, node: Handle) -> FsResult<types::MetadataHashValue> {
        Ok(get(store, &node)?.stat()?.into())
    }

    async fn metadata_hash_at(
        store: Store<'_, T>,
        folder: Handle,
        flags: PathFlags,
        path: String,
    ) -> FsResult<types::MetadataHashValue> {
        Ok(get(store, &folder)?.stat_at(&path, follows(flags))?.into())
    }
}

/// A stream's place in a file or a folder.
struct Cursor<At> {
    node: Descriptor,
    at: At,
    /// Dropping this unused says that the stream ended well.
    failure: Option<oneshot::Sender<Errno>>,
}

impl<At> Cursor<At> {
    fn new<T>(store: &mut Access<'_, T, Memory>, node: &Handle, at: At) -> Result<(Self, Ending)> {
        let (failure, failed) = oneshot::channel::<Errno>();
        let cursor = Self { node: store.get().descriptor(node)?.clone(), at, failure: Some(failure) };
        let ending = async { wasmtime::error::Ok(failed.await.map_or(Ok(()), |errno| Err(errno.into()))) };
        Ok((cursor, FutureReader::new(store, ending)?))
    }

    /// Ends one step, after which there may be `more`.
    fn step(&mut self, more: Result<bool, Errno>) -> Poll<Result<StreamResult>> {
        if let Err(errno) = more {
            self.failure.take().map(|failure| failure.send(errno));
        }
        Poll::Ready(Ok(if more == Ok(true) { StreamResult::Completed } else { StreamResult::Dropped }))
    }
}

impl<T> StreamProducer<T> for Cursor<u64> {
    type Item = u8;
    type Buffer = Bytes;

    fn poll_produce<'a>(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        _: StoreContextMut<'a, T>,
        mut to: Destination<'a, u8, Bytes>,
        _: bool,
    ) -> Poll<Result<StreamResult>> {
        let more = self.node.read(self.at, READ_BYTES).map(|(bytes, ended)| {
            self.at += bytes.len() as u64;
            to.set_buffer(bytes.into());
            !ended
        });
        self.step(more)
    }
}

impl<T> StreamProducer<T> for Cursor<String> {
    type Item = DirectoryEntry;
    type Buffer = Option<DirectoryEntry>;

    fn poll_produce<'a>(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        _: StoreContextMut<'a, T>,
        mut to: Destination<'a, DirectoryEntry, Self::Buffer>,
        _: bool,
    ) -> Poll<Result<StreamResult>> {
        let more = self.node.entry_after(&self.at).map(|entry| {
            let Some((name, kind)) = entry else { return false };
            self.at.clone_from(&name);
            to.set_buffer(Some(DirectoryEntry { type_: kind.into(), name }));
            true
        });
        self.step(more)
    }
}

impl<T> StreamConsumer<T> for Cursor<Option<u64>> {
    type Item = u8;

    fn poll_consume(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        store: StoreContextMut<'_, T>,
        from: Source<'_, u8>,
        _: bool,
    ) -> Poll<Result<StreamResult>> {
        let mut from = from.as_direct(store);
        let length = from.remaining().len();
        let more = self.node.write(self.at, from.remaining()).map(|()| {
            self.at = self.at.map(|offset| offset + length as u64);
            from.mark_read(length);
            true
        });
        self.step(more)
    }
}
