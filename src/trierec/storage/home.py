"""Opening a shop from a folder, and saving it without undoing what others have written there meanwhile."""

import logging
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from trierec.errors import StorageError, TrieRecError
from trierec.kernels.layers import Arrays
from trierec.model.shop import Shop
from trierec.ranking.loading import Device
from trierec.record.journal import Journal
from trierec.record.overlap import reconciled
from trierec.record.shown import Shown
from trierec.storage import codec, facts
from trierec.storage import folder as folders
from trierec.storage.facts import Contents
from trierec.storage.folder import Config
from trierec.storage.mapping import read_weights
from trierec.storage.shared import Folder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Home:
    """The folder that a shop in memory came from or was first saved to, as it was then.

    Attributes:
        version: The entry of the version whose weights the shop has, or was updated from.
        mark: The token of the journal's last row that the shop has read.
        loaded: Whether the shop came from the folder.
        unsaved: The events and other facts that the shop has read and that the folder's current version has not.
        unread: The items whose description could not be read when that was saved.
        follows: How the checksums of the folder's last saves begin.
    """

    folder: Folder
    checksum: str
    version: Config
    mark: str | None
    loaded: bool
    unsaved: int = 0
    unread: frozenset[int] = frozenset()
    follows: Sequence[str] = ()


def open_shop(
    folder: Folder,
    device: Device,
    read: Callable[[Path], Arrays] = read_weights,
    serving: bool = False,
    number: int | None = None,
) -> tuple[Shop, Home]:
    """Return a folder's current model with all of its record.

    Args:
        device: As for `codec.decode`, like `read`.
        serving: Leave new descriptions unread, and do without a journal that cannot be read.
        number: The version to open in place of the current one, only to answer with.
    """

    def decode(config: Config) -> tuple[Shop, Home]:
        try:
            contents = Contents.of(folder, config)
        except StorageError:
            if not serving:
                raise
            contents = Contents.of(folder, config, journal=False)
        kept, record = {each["version"]["number"]: each for each in contents.versions}, contents.record
        if (version := contents.versions[0] if number is None else kept.get(number)) is None:
            raise TrieRecError(f"{folder} has no version {number}. Choose from: {', '.join(map(str, sorted(kept)))}.")
        shop = Shop(saved := codec.decode(folder, version, record, device, read), record, reading=not serving)
        is_behind = version.get("read") != facts.digest(record)
        if is_behind or version["format"] < folders.FORMAT:
            shop = shop.rebuilt(record, recount=is_behind)
        shop.take(contents.tail)
        unsaved = sum(each.size for each in contents.tail) + is_behind * shop.model.lineage.events
        follows = config.get("record", {}).get("follows", ())
        return shop, Home(
            folder, config["checksum"], version["version"], contents.mark, True, unsaved, saved.unread, follows
        )

    return folders.read(folder, decode)


def refreshed(shop: Shop, home: Home) -> tuple[Shop, Home]:
    """Return a shop that has also what others have added to its folder. The given one may change too."""
    if not folders.has_model(home.folder):
        return shop, home

    def decode(config: Config) -> tuple[Shop, Home]:
        if config["checksum"] == home.checksum:
            tail = Journal(home.folder).after(home.mark)
            if folders.read_config(home.folder) != config:
                raise StorageError(f"{home.folder} was saved to while it was read.")
            shop.take(tail)
            return shop, replace(home, mark=tail[-1].token if tail else home.mark)
        contents = Contents.of(home.folder, config)
        both = contents.whole.joined(shop.record, replacing=False)
        return shop.rebuilt(both), replace(home, checksum=config["checksum"], mark=contents.mark)

    return folders.read(home.folder, decode)


def save_shop(
    shop: Shop, home: Home | None, folder: Folder, cause: str | None, histories: bool = True, erase: bool = False
) -> tuple[Shop, Home]:
    """Save a shop, and return it as it is in that folder, which keeps every fact that it had.

    Args:
        cause: What the list of versions says of the weights, if they are newer than those of `home`.
        histories: Whether to save what is known of individual users.
        erase: Without histories, agree that those of the folder go.

    Raises:
        TrieRecError: The save would undo another writer's new weights, or erase histories unasked.
    """
    folders.check_target(folder)
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)
    folder, histories = folder.resolve(), histories and shop.model.trial is not None
    if home is not None and home.folder != folder:
        shop, home = refreshed(shop.copy(), home)[0] if home.loaded else shop, None
    with folders.drafting(folder) as drafts:
        config = folders.read_config(folder) if folders.has_model(folder) else None
        earlier, mark = [] if config is None else folders.kept(config), None
        if not (histories or erase):
            check_erasable(folder)
        is_current = home is not None and bool(earlier) and earlier[0]["version"] == home.version
        if config is not None and home is not None:
            if cause is not None and not is_current and home.loaded:
                raise TrieRecError(
                    f"{folder} has changed since this model was loaded from it, and saving would undo that. "
                    "Load it again and repeat your change, or save to another folder."
                )
            shop, home = refreshed(shop, home)
            # Whoever trained a model and saves it again means its weights. Whoever loaded one means only their facts.
            mark, cause = home.mark, cause or (None if is_current or home.loaded else "saved again")
        else:
            home, cause = None, cause or "copied from another folder"
            if config is not None:
                shop, mark = _moved_in(shop, Contents.of(folder, config))

        record = shop.record if histories else shop.record.without_people()
        if cause is not None or is_current:
            entry, files = codec.encode(shop.model, record, histories)
            entry |= {
                "format": folders.FORMAT,
                "read": facts.digest(record),
                "files": folders.write_files(folder, drafts, files),
            }
            version = earlier.pop(0)["version"] if cause is None else _next_version(earlier, cause)
            most, in_use = shop.model.settings.updates.versions, Shown(folder).versions_in_use()
            kept = [
                {"trierec_format": folders.FORMAT, "version": version} | entry,
                *(each for place, each in enumerate(earlier) if place < most or each["version"]["number"] in in_use),
            ]
        else:
            assert home is not None
            version, kept = home.version, earlier
        kept = kept if histories else list(map(facts.without_histories, kept))
        config = facts.publish(folder, drafts, kept, record, mark)
    return shop, Home(folder, config["checksum"], version, mark, home is not None and home.loaded)


def check_erasable(folder: Folder) -> None:
    """Refuse to save a model without histories over one that has them."""
    if folders.has_model(folder) and any(map(folders.has_histories, folders.kept(folders.read_config(folder)))):
        raise TrieRecError(
            f"{folder} holds customers' histories, and a model without histories would erase them for good. Save it to "
            "another folder, or agree with --erase-histories (in Python, erase_histories=True)."
        )


def _moved_in(shop: Shop, contents: Contents) -> tuple[Shop, str | None]:
    """Give a shop the facts of the folder that it is about to take over. That folder's imports are set aside."""
    own, both = shop.record, contents.whole.joined(shop.record, replacing=True)
    if replace(both, imports=()) == replace(own, imports=()):
        return Shop(shop.model, both), contents.mark
    return shop.rebuilt(reconciled(both, shop.model.settings.data)), contents.mark


def _next_version(earlier: list[Config], cause: str) -> Config:
    number = 1 + max((each["version"]["number"] for each in earlier), default=0)
    return {
        "number": number,
        "saved": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "cause": cause,
        "token": secrets.token_hex(6),
    }
